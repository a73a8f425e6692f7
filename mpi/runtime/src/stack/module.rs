//! Finds the executable or shared library that an address belongs to.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;

use nix::libc;

use super::Frame;

/// A loaded ELF file.
pub struct Module {
    /// The addresses of its segments.
    pub range: Range<usize>,
    /// What the loader has added to the addresses in the file.
    pub bias: usize,
    /// Its path, and then zeros.
    path: [u8; libc::PATH_MAX as usize],
}

impl Module {
    pub fn containing(address: usize) -> Option<Self> {
        let mut search: (usize, Option<Self>) = (address, None);
        // SAFETY: `visit` expects this type.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// A file that is not loaded, at the addresses that it has itself.
    pub fn of_file(file: &Path) -> Option<Self> {
        let (mut path, name) = ([0; libc::PATH_MAX as usize], file.as_os_str().as_bytes());
        let [room @ .., _nul] = &mut path;
        room.get_mut(..name.len())?.copy_from_slice(name);
        Some(Self { range: 0..0, bias: 0, path })
    }

    pub fn path(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.path).unwrap_or_default()
    }

    pub fn frame<'a>(
        &'a self,
        address: usize,
        function: Option<&'a str>,
        line: Option<&'a str>,
    ) -> Frame<'a> {
        let module = self.path().to_str().ok().map(|path| (path, address - self.bias));
        Frame { address, function, line, module }
    }
}

/// The callback of [`Module::containing`]. It returns 1 to end the search.
unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes a module, and passes on the pointer that it was given.
    let (bias, name, headers, (address, found)) = unsafe {
        (
            (*info).dlpi_addr as usize,
            CStr::from_ptr((*info).dlpi_name).to_bytes(),
            slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()),
            &mut *search.cast::<(usize, Option<Module>)>(),
        )
    };
    let segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
    let segments =
        segments.map(|it| bias + it.p_vaddr as usize..bias + (it.p_vaddr + it.p_memsz) as usize);
    let range = segments.reduce(|first, last| first.start..last.end);
    let Some(range) = range.filter(|it| it.contains(address)) else { return 0 };

    let module = found.insert(Module { range, bias, path: [0; _] });
    let [room @ .., _nul] = &mut module.path;
    room.iter_mut().zip(name).for_each(|(to, from)| *to = *from);
    // The loader has no name for the executable.
    if name.is_empty() {
        // SAFETY: the call writes only within the array.
        unsafe { libc::readlink(c"/proc/self/exe".as_ptr(), room.as_mut_ptr().cast(), room.len()) };
    }
    1
}

/// The name of the function at `address`, if its module exports it.
pub fn exported_name<'a>(address: usize) -> Option<&'a str> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: any address is a safe argument. The name is null, or lasts while its module is loaded.
    unsafe {
        libc::dladdr(address as *const c_void, info.as_mut_ptr());
        let name = info.assume_init().dli_sname;
        (!name.is_null()).then(|| CStr::from_ptr(name))?.to_str().ok()
    }
}
