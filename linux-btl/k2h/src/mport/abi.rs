//! What k2mpi uses of `linux/rio_mport_cdev.h`, as of Linux 4.6. It is the same on 32 and 64 bits.
//! The [`early`] header differs in three structures.
#![expect(missing_docs, reason = "the names are the header's")]

const fn request<T>(direction: u32, number: u32) -> u32 {
    (direction << 30) | ((size_of::<T>() as u32) << 16) | ((b'm' as u32) << 8) | number
}

const WRITE: u32 = 1;
const READ: u32 = 2;

pub const RIO_MPORT_GET_PROPERTIES: u32 = request::<Properties>(READ, 4);
pub const RIO_MPORT_MAINT_READ_REMOTE: u32 = request::<MaintIo>(READ, 7);
pub const RIO_ALLOC_DMA: u32 = request::<DmaMem>(READ | WRITE, 19);
pub const RIO_TRANSFER: u32 = request::<Transaction>(READ | WRITE, 21);
pub const RIO_WAIT_FOR_ASYNC: u32 = request::<AsyncTxWait>(WRITE, 22);

pub const RIO_TRANSFER_MODE_TRANSFER: u32 = 2;
pub const RIO_TRANSFER_ASYNC: u16 = 1;
pub const RIO_TRANSFER_DIR_WRITE: u16 = 1;
pub const RIO_EXCHANGE_NWRITE: u16 = 1;
pub const RIO_MAP_ANY_ADDR: u64 = !0;

#[derive(Default)]
#[repr(C)]
pub struct Properties {
    pub hdid: u16,
    pub id: u8,
    pub index: u8,
    pub flags: u32,
    pub sys_size: u32,
    _link: [u8; 4],
    _limits: [u32; 3],
    pub transfer_mode: u32,
    _capabilities: [u32; 4],
}

#[derive(Default)]
#[repr(C)]
pub struct MaintIo {
    pub rioid: u16,
    pub hopcount: u8,
    pub pad0: [u8; 5],
    pub offset: u32,
    pub length: u32,
    pub buffer: u64,
}

#[repr(C)]
pub struct DmaMem {
    pub length: u64,
    pub dma_handle: u64,
    pub address: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct TransferIo {
    pub rio_addr: u64,
    pub loc_addr: u64,
    pub handle: u64,
    pub offset: u64,
    pub length: u64,
    pub rioid: u16,
    pub method: u16,
    pub completion_code: u32,
}

#[repr(C)]
pub struct Transaction {
    pub block: u64,
    pub count: u32,
    pub transfer_mode: u32,
    pub sync: u16,
    pub dir: u16,
    pub pad0: u32,
}

#[repr(C)]
pub struct AsyncTxWait {
    pub token: u32,
    pub timeout: u32,
}

/// The header before Linux 4.6 was released, which some vendors' kernels kept. It holds pointers.
pub mod early {
    use super::{READ, WRITE, request};

    pub const RIO_MPORT_MAINT_READ_REMOTE: u32 = request::<MaintIo>(READ, 7);
    pub const RIO_TRANSFER: u32 = request::<Transaction>(READ | WRITE, 21);

    #[repr(C)]
    pub struct MaintIo {
        pub rioid: u32,
        pub hopcount: u32,
        pub offset: u32,
        pub length: usize,
        pub buffer: *mut u32,
    }

    #[derive(Default)]
    #[repr(C)]
    pub struct TransferIo {
        pub rioid: u32,
        pub rio_addr: u64,
        pub method: u32,
        pub loc_addr: usize,
        pub handle: u64,
        pub offset: u64,
        pub length: u64,
        pub completion_code: u32,
    }

    #[repr(C)]
    pub struct Transaction {
        pub transfer_mode: u32,
        pub sync: u32,
        pub dir: u32,
        pub count: usize,
        pub block: *mut TransferIo,
    }
}
