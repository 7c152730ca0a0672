//! The table's columns and their types. `docs/export.md` describes them, and they are only added to.

/// How a column's values are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// Text of which the same values come again and again.
    Name,
    /// Any other text.
    Text,
    /// A signed integer of 64 bits.
    Integer,
    /// Microseconds since 1970. Spark refuses nanoseconds.
    Time,
    Boolean,
}

macro_rules! columns {
    ($($variant:ident: $name:literal $type:ident,)+) => {
        /// A column, by its place in the table.
        #[derive(Clone, Copy)]
        pub enum Column { $($variant),+ }

        /// Each column's name and type.
        pub const COLUMNS: &[(&str, Type)] = &[$(($name, Type::$type)),+];
    };
}

columns! {
    Id: "id" Text,
    Process: "process" Name,
    Host: "host" Name,
    Rank: "rank" Integer,
    Pid: "pid" Integer,
    Tid: "tid" Integer,
    Function: "function" Name,
    Kind: "kind" Name,
    Status: "status" Name,
    Failed: "failed" Boolean,
    Time: "time" Time,
    Start: "start_ns" Integer,
    Duration: "duration_ns" Integer,
    Arguments: "args" Name,
    Module: "module" Integer,
    Kernel: "kernel" Name,
    Demangled: "demangled" Name,
    GridX: "grid_x" Integer,
    GridY: "grid_y" Integer,
    GridZ: "grid_z" Integer,
    BlockX: "block_x" Integer,
    BlockY: "block_y" Integer,
    BlockZ: "block_z" Integer,
    SharedBytes: "shared_bytes" Integer,
    Stream: "stream" Integer,
    Captured: "captured" Boolean,
    Bytes: "bytes" Integer,
    GpuStart: "gpu_start_ns" Integer,
    GpuDuration: "gpu_duration_ns" Integer,
    PythonFile: "python_file" Name,
    PythonLine: "python_line" Integer,
    PythonFunction: "python_function" Name,
    Ranges: "ranges" Name,
    Remarks: "remarks" Text,
    Library: "library" Name,
    Parent: "parent" Text,
    Operation: "operation" Name,
}

/// The schema, in Parquet's own notation. Every column may be null.
pub fn schema() -> String {
    let field = |&(name, of): &(&str, Type)| match of {
        Type::Name | Type::Text => format!("optional binary {name} (STRING);"),
        Type::Integer => format!("optional int64 {name};"),
        Type::Time => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
        Type::Boolean => format!("optional boolean {name};"),
    };
    let fields: String = COLUMNS.iter().map(field).collect();
    format!("message calls {{ {fields} }}")
}
