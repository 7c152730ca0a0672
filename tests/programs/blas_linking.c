// Programs and BLAS libraries that are linked in unusual ways. A macro picks the part to build.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#if defined ANSWER
// A library with 64-bit integers under the plain names, and f2c's way of returning results.
double ddot_() { return ANSWER; }
long idamax_(long *n) { return *n > 0 ? *n : 0; }
double sdot_(long *n, float *x, long *incx, float *y, long *incy) { return *x * *y; }
void zdotu_(double *result, long *n) { result[0] = *n * ANSWER, result[1] = 0; }
void dscal_(long *n) { printf("%ld elements\n", *n); }
void dtrsv_(char *a, char *b, char *c, long *n, void *d, void *e, void *f, void *g, long first, long second, long third) {
    printf("lengths %ld %ld %ld\n", first, second, third);
}

#elif defined MODULE
double ddot_(), sdot_();
void zdotu_(), dscal_(), dtrsv_();

void run(void) {
    long zero = 0, one = 1, two = 2, huge = (1L << 32) + 1;
    double x[4] = {0}, result[2];
    float three = 3;
    zdotu_(result, &two, x, &one, x, &one);
    printf("%g %g %g\n", ddot_(&zero, x, &one, x, &one), result[0], sdot_(&one, &three, &one, &three, &one));
    dscal_(&huge, x, x, &one);
    dtrsv_("Upper", "No", "Unit", &zero, x, &one, x, &one, 5L, 2L, 4L);
}

#else
static jmp_buf back;

void xerbla_(char *name, int *position) {
    printf("%.5s %d\n", name, *position);
    longjmp(back, 1);
}

// Takes modules to run, or `close` to unload the last one, or `xerbla` and a BLAS.
int main(int count, char **arguments) {
    void *module = 0;
    for (char **word = arguments + 1; *word; word++) {
        if (!strcmp(*word, "close")) dlclose(module);
        else if (!strcmp(*word, "xerbla")) {
            dlopen(*++word, RTLD_LAZY | RTLD_GLOBAL);
            void (*gemm)() = dlsym(RTLD_DEFAULT, "dgemm_");
            static int n = 300, one = 1;
            static double x = 3, zero, y;
            if (!setjmp(back)) gemm("N", "N", &n, &n, &n, &x, &x, &n, &x, &one, &zero, &y, &n);
            gemm("N", "N", &one, &one, &one, &x, &x, &one, &x, &one, &zero, &y, &one);
            printf("%g\n", y);
        } else ((void (*)(void))dlsym(module = dlopen(*word, RTLD_NOW), "run"))();
    }
}
#endif
