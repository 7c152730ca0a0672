//! What a call does, as `cuda_base/annotations/roles.txt` assigns it.

use serde::{Deserialize, Serialize};

/// The index of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument(pub usize);

/// The two kinds of handle that a launch accepts. The driver has separate queries for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// A `CUfunction`, from a module.
    CuFunction,
    /// A `CUkernel`, from a library.
    CuKernel,
}

/// How an allocation came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// From `cuMemAlloc`.
    Plain,
    /// In padded rows.
    Pitched,
    /// Stream-ordered, from the device's current pool.
    Async,
    /// Stream-ordered, from a named pool.
    Pooled,
    /// Unified memory, which the host can touch too.
    Managed,
    /// Host memory from the driver.
    Pinned,
    /// The program's own host memory, pinned.
    Registered,
    /// A virtual-memory mapping.
    Mapped,
    /// Another process's memory.
    Ipc,
    /// Memory imported from another API.
    External,
    /// A mapped graphics buffer.
    Graphics,
    /// Owned by a graph, which allocates it anew at each launch.
    Graph,
    /// A module's `__device__`, `__constant__` or `__managed__` variable.
    Global,
    /// A CUDA array, which has a handle and no address.
    Array,
}

/// What a copy's operand is declared to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A host address.
    Host,
    /// A device address.
    Device,
    /// Either: the driver tells by the address.
    Unified,
    /// The handle of an array.
    Array,
}

/// What describes a graph node's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// A `CUDA_KERNEL_NODE_PARAMS`.
    KernelNode,
    /// A `CUDA_MEMCPY3D`.
    CopyNode,
    /// A `CUDA_MEMSET_NODE_PARAMS`.
    FillNode,
    /// The handle of a graph to nest.
    ChildNode,
    /// A `CUDA_MEM_ALLOC_NODE_PARAMS`.
    AllocateNode,
    /// An address to free.
    FreeNode,
    /// A `CUgraphNodeParams`, which holds any kind.
    TaggedNode,
}

/// One thing that a call does when it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only reads state, and is often repeated.
    Query,
    /// Initialises the driver.
    Init,
    /// Finds a function: its name, and where its address goes.
    LookUp(Argument, Argument),
    /// Finds a private table: where its address goes, and its id.
    ExportTable(Argument, Argument),
    /// Reads a device attribute: where the value goes, and which attribute.
    DeviceAttribute(Argument, Argument),
    /// Reads the compute capability: where the major and the minor number go.
    ComputeCapability(Argument, Argument),
    /// Destroys a context and all that it holds, or drops what may be the last reference to one.
    EndContext,
    /// Loads code from memory: the image, and where the handle goes.
    LoadImage(Argument, Argument),
    /// Loads code from a file: its path, and where the handle goes.
    LoadFile(Argument, Argument),
    /// Starts a link: where its state goes, then the count, names and values of the options.
    LinkCreate(Argument, Argument, Argument, Argument),
    /// Adds to a link from memory: the state, the image and its size.
    LinkImage(Argument, Argument, Argument),
    /// Adds a file to a link: the state and the path.
    LinkFile(Argument, Argument),
    /// Finishes a link: the state, and where the cubin's address and size go.
    LinkComplete(Argument, Argument, Argument),
    /// Destroys a link's state.
    LinkDestroy(Argument),
    /// Unloads a module or a library.
    Unload(Argument),
    /// Gives a library's module: where it goes, and the library.
    ModuleOfLibrary(Argument, Argument),
    /// Finds a kernel: where the handle goes, the module or library, and the name.
    FindKernel(HandleKind, Argument, Argument, Argument),
    /// Lists kernels: the array, its length, and the module or library.
    ListKernels(HandleKind, Argument, Argument, Argument),
    /// Gives a `CUkernel`'s `CUfunction`: where it goes, and the kernel.
    FunctionOfKernel(Argument, Argument),
    /// Succeeds only for a live `CUfunction`.
    ExamineFunction(Argument),
    /// Launches kernels.
    Launch,
    /// Sets 4 parameter bytes for `cuLaunchGrid`: the function, their offset and their value.
    StageWord(Argument, Argument, Argument),
    /// Sets parameter bytes for `cuLaunchGrid`: the function, their offset, address and count.
    StageBytes(Argument, Argument, Argument, Argument),
    /// Creates a context and makes it current: where it goes.
    CreateContext(Argument),
    /// Destroys this context.
    DestroyContext(Argument),
    /// Replaces the thread's current context.
    SetContext(Argument),
    /// Pushes a context onto the thread's stack.
    PushContext(Argument),
    /// Pops the thread's current context.
    PopContext,
    /// Takes a reference to a primary context: where it goes, and the device.
    RetainPrimary(Argument, Argument),
    /// Drops a reference to a device's primary context.
    ReleasePrimary(Argument),
    /// Frees all that a device's primary context holds.
    ResetPrimary(Argument),
    /// Takes a further reference to the current context.
    AttachContext,
    /// Drops a reference to this context. Its creation gave the first.
    DetachContext(Argument),
    /// Creates a green context, which retains the primary one: where it goes, and the device.
    CreateGreen(Argument, Argument),
    /// Gives the `CUcontext` of a green context: where it goes, and the green context.
    ContextOfGreen(Argument, Argument),
    /// Destroys this green context, and releases the primary one.
    DestroyGreen(Argument),
    /// Creates a stream in the current context: where it goes.
    CreateStream(Argument),
    /// Creates a stream in a green context: where it goes, and that context.
    CreateGreenStream(Argument, Argument),
    /// Destroys this stream. Its work goes on.
    DestroyStream(Argument),
    /// Creates a memory pool: where it goes, and its `CUmemPoolProps`.
    CreatePool(Argument, Argument),
    /// Finds a pool: where it goes, its `CUmemLocation` and its `CUmemAllocationType`.
    FindPool(Argument, Argument, Argument),
    /// Finds a pool of device memory: where it goes.
    DevicePool(Argument),
    /// Names the pool that [`Self::Allocate`] draws from.
    FromPool(Argument),
    /// Creates a block of physical memory: where its handle goes, its size and its properties.
    CreateBlock(Argument, Argument, Argument),
    /// Gives a handle to physical memory that was created elsewhere: where it goes.
    ImportBlock(Argument),
    /// Takes a reference to a mapped block: where its handle goes, and an address in the mapping.
    RetainBlock(Argument, Argument),
    /// Drops a reference to this block.
    ReleaseBlock(Argument),
    /// Names the block that [`Self::Allocate`] maps.
    FromBlock(Argument),
    /// Makes memory addressable: its address and its size, each an input or an output.
    Allocate(MemoryKind, Argument, Argument),
    /// Allocates padded rows: where the address and the pitch go, and the number of rows.
    AllocateRows(Argument, Argument, Argument),
    /// Opens another process's memory, whose size is not told: where the address goes.
    Import(Argument),
    /// Maps external memory: where the address goes, and a struct with its `size`.
    MapExternal(Argument, Argument),
    /// Finds a variable: where its address and size go, the module or library, and the name.
    FindGlobal(Argument, Argument, Argument, Argument),
    /// Creates an array: where the handle goes, and its descriptor.
    CreateArray(Argument, Argument),
    /// Gives the device address of host memory: where it goes, and the host address.
    DeviceAlias(Argument, Argument),
    /// Finds the allocation around an address: where its start and size go.
    FindRange(Argument, Argument),
    /// Reserves addresses for mappings: where the first goes, and how many.
    Reserve(Argument, Argument),
    /// Gives back the reservation at an address.
    Unreserve(Argument),
    /// Ends the allocation that starts at an address.
    Free(Argument),
    /// Ends all mappings in a range: its start and size.
    Unmap(Argument, Argument),
    /// Ends an array.
    DestroyArray(Argument),
    /// Copies a run of bytes: the destination, the source and the count.
    Copy(Place, Argument, Place, Argument, Argument),
    /// Copies rows or slices, as a `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D` says.
    CopyShaped(Argument),
    /// Makes many copies: arrays of destinations, sources and sizes.
    CopyBatch(Argument, Argument, Argument),
    /// Makes the copy of each `CUDA_MEMCPY3D_BATCH_OP`.
    CopyOperations(Argument),
    /// Sets elements: the destination, an element's size, and their count.
    Fill(Argument, u8, Argument),
    /// Sets rows: the destination, an element's size, elements a row, rows, and the pitch.
    FillRows(Argument, u8, Argument, Argument, Argument),
    /// Shows that a context's work is done: the context that it is given, or else the current one.
    WaitForContext,
    /// Shows that its stream's work is done.
    WaitForStream,
    /// Shows that the work before an event is done.
    WaitForEvent(Argument),
    /// Marks its stream's work so far with an event.
    RecordEvent(Argument),
    /// Makes this event no longer stand for the work of the stream that it marked.
    ForgetEvent(Argument),
    /// Makes its stream wait for an event, which draws the stream into the event's capture.
    FollowEvent(Argument),
    /// Puts work on its stream that is no launch, copy or memset, and is a node if captured.
    Enqueue,
    /// Starts capturing its stream.
    BeginCapture,
    /// Adds what is captured to this graph.
    CaptureInto(Argument),
    /// Updates this graph with what is captured.
    RecaptureInto(Argument),
    /// Describes its stream's capture: where the graph and the stream's last nodes go.
    DescribeCapture(Argument, Argument),
    /// Gives the graph that its stream captured: where it goes.
    CapturedGraph(Argument),
    /// Stops capturing its stream. It does so too when it fails because the capture was spoilt.
    EndCapture,
    /// Creates an empty graph: where it goes.
    CreateGraph(Argument),
    /// Copies a graph: where the copy goes, and the original.
    CloneGraph(Argument, Argument),
    /// Finds a node's copy: where it goes, the original node, and the copied graph.
    FindInClone(Argument, Argument, Argument),
    /// Lists nodes: the graph, and the array.
    ListNodes(Argument, Argument),
    /// Gives the graph nested in a node: where it goes, and the node.
    GraphOfNode(Argument, Argument),
    /// Adds a node: where it goes, and the graph. [`Self::Node`] gives its work, if that matters.
    AddNode(Argument, Argument),
    /// Replaces a node's work with that of [`Self::Node`].
    SetNode(Argument),
    /// Like [`Self::SetNode`], in an executable graph: that, and the node.
    SetExecutableNode(Argument, Argument),
    /// Describes the work of the node that is added or set.
    Node(NodeKind, Argument),
    /// Turns a node on or off: the executable graph, the node, and which.
    EnableNode(Argument, Argument, Argument),
    /// Takes a node out of its graph.
    RemoveNode(Argument),
    /// Makes a graph executable: where the result goes, and the graph.
    Instantiate(Argument, Argument),
    /// Replaces an executable graph's work: that, and the graph to take it from.
    UpdateExecutable(Argument, Argument),
    /// Launches the executable graph that is its first argument. The variants name that differently.
    LaunchGraph,
    /// Destroys a graph.
    DestroyGraph(Argument),
    /// Destroys an executable graph.
    DestroyExecutable(Argument),
    /// Ends a handle, whose value the driver may then give out again.
    EndHandle(Argument),
}
