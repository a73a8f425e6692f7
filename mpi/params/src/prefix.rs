//! Where k2mpi is installed. No path is built in, so the tree can be moved.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, io, path};

use nix::libc;

/// The root of the installed tree: `OPAL_PREFIX`, or else the parent of the `bin` or `lib` folder
/// that this code was loaded from.
pub fn find() -> io::Result<PathBuf> {
    if let Some(prefix) = env::var_os("OPAL_PREFIX").filter(|prefix| !prefix.is_empty()) {
        return path::absolute(prefix);
    }
    let file = shared_library().map_or_else(env::current_exe, path::absolute)?;
    Ok(file.ancestors().nth(2).unwrap_or(&file).to_owned())
}

/// The file that this code was loaded from, if that is `libmpi`.
fn shared_library() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it succeeds, and the name lives as long as our own code.
    let name = unsafe {
        if libc::dladdr(shared_library as *const libc::c_void, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname.as_ref()?)
    };
    let file = PathBuf::from(OsStr::from_bytes(name.to_bytes()));
    file.file_name()?.as_bytes().starts_with(b"libmpi").then_some(file)
}
