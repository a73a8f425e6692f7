//! `libmpi_abi.so.1`: `k2mpi-abi`'s C functions, with the [`Platform`] that runs them on Linux.

use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::Instant;
use std::{env, io, panic, process, thread};

use k2mpi::{Class, Error};
use k2mpi_abi::constants::ERR_INTERN;
use k2mpi_abi::{Parameter, Platform, Profiler, Value};
use k2mpi_params::{Declaration, Overrides, Value as _};
use k2mpi_runtime::{Introspection, crash, fatal_error, profile};
use nix::libc;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[unsafe(no_mangle)]
static K2MPI_PLATFORM: Platform = Platform {
    start: |threads| {
        // A panic ends the job where it happens, and never unwinds towards C. The library has its
        // own copy of std, so a Rust program's hook is untouched.
        panic::set_hook(Box::new(|panic| {
            k2mpi_abi::fatal_error(ERR_INTERN, &format!("a fault in k2mpi itself: {panic}"))
        }));
        static CRASH_HANDLER: Once = Once::new();
        CRASH_HANDLER.call_once(crash::install);
        let overrides = overrides().clone();
        let introspection =
            Introspection { latest_call: k2mpi_abi::latest_call, objects: k2mpi_abi::objects };
        // SAFETY: the caller makes the same promise.
        unsafe { k2mpi_runtime::start_with(threads, &overrides, introspection) }
    },
    now: || EPOCH.elapsed(),
    // SAFETY: `pthread_self` has no preconditions.
    thread: || unsafe { libc::pthread_self() } as usize,
    yield_now: thread::yield_now,
    describe,
    files: Some(&k2mpi_runtime::files::Posix),
    parameters,
    set_parameter: |name, text| {
        let bad_value = |cause| Error::new(Class::Arg, format_args!("{cause}"));
        overrides().set(name, text).map_err(bad_value)
    },
    at_exit: |function| {
        static AT_EXIT: OnceLock<(u32, extern "C" fn())> = OnceLock::new();
        extern "C" fn unless_forked() {
            AT_EXIT.get().filter(|it| it.0 == process::id()).inspect(|(_, function)| function());
        }
        AT_EXIT.get_or_init(|| (process::id(), function));
        // SAFETY: the C library calls it no later than this library is unloaded.
        unsafe { libc::atexit(unless_forked) };
    },
    fail: |status, cause| {
        // If stderr is closed, only the exit status can report the failure.
        let _ = writeln!(io::stderr(), "k2mpi: {}", fatal_error::explain(cause));
        process::exit(if status & 0xff == 0 { 1 } else { status })
    },
};

/// Runs as the library is loaded, so that a profile misses no call.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        if profile::needs_calls() {
            let profiler = Profiler {
                now: profile::time_call,
                record: profile::record,
                set_level: profile::set_level,
            };
            // SAFETY: nobody can call a library that is still being loaded.
            unsafe { k2mpi_abi::enable_timing(profiler) };
        }
    }
    at_load
};

/// The MCA parameters that the program has set through `MPI_T`.
fn overrides() -> MutexGuard<'static, Overrides> {
    static OVERRIDES: Mutex<Overrides> = Mutex::new(Overrides::new());
    OVERRIDES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn describe() -> Vec<(&'static str, String)> {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    let entries = [
        ("command", words.next()),
        ("argv", words.reduce(|line, word| line + " " + &word)),
        ("arch", Some(env::consts::ARCH.into())),
        ("wdir", env::current_dir().ok().map(|folder| folder.display().to_string())),
    ];
    entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// The MCA parameters, for `MPI_T`. An empty or invalid value is given as text; `MPI_Init` will
/// report an invalid one.
fn parameters() -> Vec<Parameter> {
    let settings = overrides().settings().unwrap_or_default();
    let parameter = |&Declaration { name, kind, default, help }: &Declaration| {
        let text = settings.get(name).map_or(default, |setting| &setting.text);
        let typed = match kind {
            _ if default.is_empty() => None,
            bool::KIND => bool::parse(text).map(Value::Flag).ok(),
            u32::KIND => u32::parse(text).map(Value::Number).ok(),
            usize::KIND => usize::parse(text).map(|size| Value::Size(size as u64)).ok(),
            _ => None,
        };
        let value = typed.unwrap_or_else(|| Value::Text(text.into()));
        Parameter { name, help, value, is_for_ranks: k2mpi_params::is_for_ranks(name) }
    };
    k2mpi_params::TABLE.iter().map(parameter).collect()
}
