//! How much a file may hold. Each limit is far above any cluster that was built.

/// Bytes in a topology, a `srio_hosts` file or a job's report.
pub const FILE_BYTES: usize = 8 << 20;

/// Brackets and braces open at once. The format itself needs seven.
pub const NESTING: usize = 32;

/// Nodes in a fabric, with its endpoints.
pub const NODES: usize = 4096;

/// Switches in a fabric.
pub const SWITCHES: usize = 1024;

/// Ports on a switch: RapidIO counts them in eight bits.
pub const SWITCH_PORTS: u8 = 255;

/// Endpoints in a fabric.
pub const ENDPOINTS: usize = 256;

/// Ports on an endpoint.
pub const ENDPOINT_PORTS: u8 = 16;

/// Bytes in a name, which is the most that DNS allows.
pub const NAME_BYTES: usize = 253;

/// Links in a fabric, which is more than the most nodes can have among themselves.
pub const LINKS: usize = 16384;
