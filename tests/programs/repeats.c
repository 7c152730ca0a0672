/* The same calls over and over with small differences, as in a training loop. */
#include "scenario.h"

/* Round N takes each route with N in the grid, in a parameter and in an attribute. */
SCENARIO(rounds) {
    start();
    Handle axpy = kernel("axpy"), padded = kernel("padded"), scale = kernel("_Z5scalePfi");
    CUdeviceptr x = allocate(1 << 20), y = allocate(256);
    struct {
        unsigned count;
        float factor;
        CUdeviceptr x, y;
    } packed = {0, 2.5f, x, y}, *values = AT_EDGE(packed);
    size_t size = sizeof packed;
    void *each[] = {&values->count, &values->factor, &values->x, &values->y};
    void *together[] = {EXTRA_SIZE, &size, EXTRA_BUFFER, values, NULL};
    void **params = at_edge(each, sizeof each);
    LaunchAttribute priority = {.id = 8}, *attribute = AT_EDGE(priority);
    LaunchConfig shape = {{1, 1, 1}, {256, 1, 1}}, *config = AT_EDGE(shape);
    for (unsigned round = 1; round <= atol(arguments[0]); round++) {
        const char *name;
        double wide = round;
        values->count = attribute->value.words[0] = config->grid[0] = round;
        values->x = x + 4 * round;
        config->attributes = round % 3 ? attribute : NULL;
        config->attribute_count = round % 3 == 1;
        OK(cuFuncGetName(&name, round % 2 ? axpy : scale));
        OK(cuLaunchKernel(axpy, round, 1, 1, 256, 1, 1, 0, NULL, params, NULL));
        OK(cuLaunchKernel_ptsz(axpy, round, 1, 1, 256, 1, 1, 0, NULL, NULL, together));
        OK(cuLaunchCooperativeKernel(axpy, round, 1, 1, 256, 1, 1, 0, NULL, params));
        OK(cuLaunchKernelEx(config, axpy, params, NULL));
        OK(launch(padded, (void *[]){&round, &wide, &round}));
        FAILS(launch(axpy, NULL));
        FAILS(cuLaunchKernelEx(NULL, axpy, params, NULL));
        FAILS(cuFuncGetName(&name, NULL));
    }
}

/* The same launch, but for the byte N in each parameter. Now and then it is loaded anew. */
SCENARIO(same_arguments) {
    unsigned char a, fields[24] = {0};
    uint64_t b;
    unsigned short c;
    void *three[] = {&a, &b, &c}, *one[] = {fields};
    start();
    for (int round = 0; round < 200; round++) {
        if (round % 50 == 0 && module) {
            OK(cuModuleUnload(module));
            module = NULL;
        }
        a = b = c = fields[round % 24] = round;
        OK(launch(kernel("padded"), three));
        OK(launch(kernel("by_value"), one));
        fields[round % 24] = 0;
    }
}

/* Steps that launch from so many places, mostly in the same order, with seeded changes to all that
 * the arguments point to. Each launch prints its grid, its priorities and its parameter bytes. */
SCENARIO(seeded_steps) {
    unsigned char fields[24] = {0};
    LaunchAttribute attributes[2] = {{.id = 8}, {.id = 8}};
    LaunchConfig config = {{1, 1, 1}, {32, 1, 1}};
    void *params[] = {fields};
    start();
    Handle by_value = kernel("by_value");
    srand(1);
    for (int places = atoi(arguments[0]), i = 0; i < 6000; i++) {
        int place = (rand() % 16 ? i : rand()) % places;
        for (int changes = rand() % 16 ? 2 : 24; changes--;) fields[rand() % 24] = rand();
        config.grid[0] = 1 + place / 2;
        config.grid[1] = rand() % 8 ? 1 : 2;
        config.attribute_count = place % 2 * (rand() % 8 ? place % 3 : rand() % 3);
        config.attributes = config.attribute_count || rand() % 8 ? attributes : NULL;
        attributes[rand() % 2].value.words[0] = rand() % 5;
        OK(place % 2 ? cuLaunchKernelEx(&config, by_value, params, NULL)
                     : cuLaunchKernel(by_value, config.grid[0], config.grid[1], 1, 32, 1, 1, 0,
                                      NULL, params, NULL));
        printf("[%u,%u,1] ", config.grid[0], config.grid[1]);
        for (unsigned j = 0; j < config.attribute_count; j++)
            printf("%u ", attributes[j].value.words[0]);
        for (int j = 0; j < 24; j++) printf("%02x", fields[j]);
        puts("");
    }
}

/* Kernels with seeded parameters of many sizes, launched again and again by each route with seeded
 * changes. A parameter starts or ends at an unreadable page, or lies at any address among bytes that
 * change. Each launch prints its parameters. */
SCENARIO(seeded_signatures) {
    enum { MOST = 12 };
    static const int SIZES[] = {1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 63, 64, 65, 67, 130, 256, 258, 300};
    static unsigned char packed[MOST * 304];
    unsigned char *pages[MOST];
    LaunchConfig config = {{1, 1, 1}, {32, 1, 1}};
    for (int i = 0; i < MOST; i++) {
        pages[i] = mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) + PAGE;
        REQUIRE(mprotect(pages[i], PAGE, PROT_READ | PROT_WRITE) == 0);
    }
    start();
    srand(2);
    for (int signature = 0; signature < 60; signature++) {
        char text[2048] = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k(";
        int count = 1 + rand() % MOST, sizes[MOST], offsets[MOST];
        size_t size = 0;
        for (int i = 0; i < count; i++) {
            int align = 1 << rand() % 3;
            sizes[i] = SIZES[rand() % (signature % 2 ? 10 : 18)];
            offsets[i] = (size + align - 1) / align * align;
            size = offsets[i] + sizes[i];
            sprintf(strchr(text, 0), "%s.param .align %d .b8 p%d[%d]", i ? ", " : "", align, i, sizes[i]);
        }
        strcat(text, ") { ret; }\n");
        OK(cuModuleLoadData(&module, text));
        Handle function = kernel("k");
        memset(packed, 0, size);
        for (int round = 0; round < 60; round++) {
            void *each[MOST], *together[] = {EXTRA_BUFFER, packed, EXTRA_SIZE, &size, NULL};
            for (int changes = rand() % 16 ? 1 : size; changes--;) packed[rand() % size] = rand();
            for (int i = 0; i < count; i++) {
                int starts[] = {0, PAGE - sizes[i], 100 + rand() % 8};
                memset(pages[i], rand(), PAGE);
                each[i] = memcpy(pages[i] + starts[rand() % 3], packed + offsets[i], sizes[i]);
                for (int j = 0; j < sizes[i]; j++) printf("%02x", packed[offsets[i] + j]);
                putchar(i + 1 < count ? ' ' : '\n');
            }
            void **params = round & 1 ? each : NULL, **extra = params ? NULL : together;
            OK(round & 2 ? cuLaunchKernelEx(&config, function, params, extra)
                         : cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, params, extra));
        }
    }
}

/* For each letter of the argument: asks for the function of that kernel, and launches it. */
SCENARIO(functions_of_kernels) {
    Handle library, kernels[2], function;
    start();
    OK(cuLibraryLoadData(&library,
                         ".version 8.0\n.target sm_80\n.address_size 64\n"
                         ".visible .entry a() { ret; }\n.visible .entry b() { ret; }\n",
                         NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernels[0], library, "a"));
    OK(cuLibraryGetKernel(&kernels[1], library, "b"));
    for (const char *letter = arguments[0]; *letter; letter++) {
        OK(cuKernelGetFunction(&function, kernels[*letter - 'a']));
        printf("%p\n", function);
        OK(launch(function, NULL));
    }
}

/* Launch N of a kernel with 32,764 parameter bytes has N in the Nth of them. */
SCENARIO(long_parameters) {
    static unsigned char bytes[32764];
    start();
    Handle largest = kernel("largest");
    for (int round = 1; round <= 200; round++) {
        bytes[round] = round;
        OK(launch(largest, (void *[]){bytes}));
        bytes[round] = 0;
    }
}

SCENARIO(error_texts) {
    const char *text;
    for (int i = 0; i < 12; i++) {
        OK((i % 2 ? cuGetErrorName : cuGetErrorString)(i % 3, &text));
        puts(text);
    }
}

/* Over the `renaming` driver: each argument in turn is the name at one address. */
SCENARIO(changing_name) {
    static char text[256];
    Handle none;
    const char *name;
    start();
    FAILS(cuModuleLoad(&none, text));
    for (char **next = arguments; *next; next++) {
        strcpy(text, *next);
        for (int i = 0; i < 3; i++) OK(cuFuncGetName(&name, context));
    }
}
