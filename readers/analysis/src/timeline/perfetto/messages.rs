//! The few messages of Perfetto's trace format that a timeline needs.
//!
//! Names and tags are those of Perfetto's `perfetto_trace.proto`.

use prost::Message;

/// A file may be any number of these, one after the other.
#[derive(Message)]
pub struct Trace {
    #[prost(message, required, tag = "1")]
    pub packet: TracePacket,
}

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, required, tag = "10")]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned_data: Option<InternedData>,
    #[prost(uint32, optional, tag = "13")]
    pub sequence_flags: Option<u32>,
    #[prost(message, optional, tag = "60")]
    pub track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, required, tag = "1")]
    pub uuid: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessOrThread>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ProcessOrThread>,
    #[prost(uint64, optional, tag = "5")]
    pub parent_uuid: Option<u64>,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<CounterDescriptor>,
}

/// The fields of `ProcessDescriptor` and `ThreadDescriptor`.
#[derive(Message)]
pub struct ProcessOrThread {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(uint32, optional, tag = "2")]
    pub tid: Option<u32>,
    #[prost(string, optional, tag = "5")]
    pub thread_name: Option<String>,
    #[prost(string, optional, tag = "6")]
    pub process_name: Option<String>,
}

#[derive(Message)]
pub struct CounterDescriptor {
    #[prost(uint32, required, tag = "3")]
    pub unit: u32,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(uint32, required, tag = "9")]
    pub r#type: u32,
    #[prost(uint64, optional, tag = "10")]
    pub name_iid: Option<u64>,
    #[prost(uint64, required, tag = "11")]
    pub track_uuid: u64,
    #[prost(uint64, optional, tag = "30")]
    pub counter_value: Option<u64>,
    #[prost(fixed64, optional, tag = "47")]
    pub flow_ids: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub terminating_flow_ids: Option<u64>,
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(string, required, tag = "6")]
    pub string_value: String,
    #[prost(string, required, tag = "10")]
    pub name: String,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, required, tag = "2")]
    pub event_names: EventName,
}

#[derive(Message)]
pub struct EventName {
    #[prost(uint64, required, tag = "1")]
    pub iid: u64,
    #[prost(string, required, tag = "2")]
    pub name: String,
}
