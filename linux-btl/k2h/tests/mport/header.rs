//! Our numbers and layouts against the kernel's own header.

use std::mem::offset_of;
use std::process::Command;

use k2mpi_linux_k2h::mport::abi::*;

macro_rules! constants {
    ($($name:ident),+) => { [$(format!("{} == {}ull", stringify!($name), $name)),+] };
}

macro_rules! layout {
    ($ours:ident = $theirs:literal: $($field:ident),+) => {
        [
            format!("sizeof(struct {}) == {}", $theirs, size_of::<$ours>()),
            $(format!("offsetof(struct {}, {}) == {}", $theirs, stringify!($field), offset_of!($ours, $field))),+
        ]
    };
}

#[test]
fn the_compilers_of_this_machine_and_of_the_boards_agree_with_us() {
    let claims = [
        &constants!(RIO_MPORT_GET_PROPERTIES, RIO_ALLOC_DMA, RIO_TRANSFER, RIO_WAIT_FOR_ASYNC)[..],
        &constants!(RIO_TRANSFER_MODE_TRANSFER, RIO_TRANSFER_ASYNC, RIO_TRANSFER_DIR_WRITE),
        &constants!(RIO_EXCHANGE_NWRITE, RIO_MAP_ANY_ADDR, RIO_MPORT_MAINT_READ_REMOTE),
        &layout!(MaintIo = "rio_mport_maint_io": rioid, hopcount, offset, length, buffer),
        &layout!(Properties = "rio_mport_properties": hdid, id, index, flags, sys_size, transfer_mode),
        &layout!(DmaMem = "rio_dma_mem": length, dma_handle, address),
        &layout!(TransferIo = "rio_transfer_io": rio_addr, loc_addr, handle, offset, length, rioid, method),
        &layout!(Transaction = "rio_transaction": block, count, transfer_mode, sync, dir),
        &layout!(AsyncTxWait = "rio_async_tx_wait": token, timeout),
    ];
    let mut source = String::from("#include <stddef.h>\n#include <linux/rio_mport_cdev.h>\n");
    source.extend(claims.concat().iter().map(|claim| format!("_Static_assert({claim}, \"\");\n")));
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    for compiler in ["cc", "arm-linux-gnueabihf-gcc"] {
        let output = Command::new(compiler).arg("-fsyntax-only").arg(file.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
