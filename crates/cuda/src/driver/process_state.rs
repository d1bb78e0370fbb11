//! Putting back what NVRTC changes in the process.
//!
//! A compilation lifts the limit on the stack's size, and in some versions swaps signal handlers. It then puts back what
//! it found, but without a handler's flags, and what it found may be the doing of another compilation.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

const SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGXFSZ];

static COMPILATIONS: Mutex<Compilations> = Mutex::new(Compilations { running: 0, before: None });

struct Compilations {
    running: usize,
    /// The state from before the first of them.
    before: Option<ProcessState>,
}

/// Runs `compile`. Once no such call runs on any thread, the process is as it was before them all.
///
/// `in_compiler` is the address of any function in the compiler's library.
pub(super) fn preserved<T>(in_compiler: usize, compile: impl FnOnce() -> T) -> T {
    let mut compilations = COMPILATIONS.lock().unwrap_or_else(PoisonError::into_inner);
    compilations.before.get_or_insert_with(ProcessState::now);
    compilations.running += 1;
    drop(compilations);

    let result = compile();

    let mut compilations = COMPILATIONS.lock().unwrap_or_else(PoisonError::into_inner);
    compilations.running -= 1;
    if compilations.running == 0
        && let Some(before) = compilations.before.take()
    {
        before.restore(in_compiler);
    }
    result
}

struct ProcessState {
    actions: [libc::sigaction; SIGNALS.len()],
    stack_limit: Option<libc::rlimit>,
}

impl ProcessState {
    fn now() -> Self {
        Self { actions: SIGNALS.map(action_of), stack_limit: stack_limit() }
    }

    fn restore(&self, in_compiler: usize) {
        for (signal, before) in SIGNALS.into_iter().zip(&self.actions) {
            let handler = action_of(signal).sa_sigaction;
            let is_new_function = ![before.sa_sigaction, libc::SIG_DFL, libc::SIG_IGN].contains(&handler);
            // The process itself may have installed a handler meanwhile.
            if is_new_function && library_of(handler) != library_of(in_compiler) {
                continue;
            }
            // SAFETY: the process had this action before.
            unsafe { libc::sigaction(signal, before, null_mut()) };
        }
        if let Some(limit) = &self.stack_limit {
            // SAFETY: the pointer is to a live value.
            unsafe { libc::setrlimit(libc::RLIMIT_STACK, limit) };
        }
    }
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid action to fill in, and the call changes nothing.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

fn stack_limit() -> Option<libc::rlimit> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live local.
    let status = unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    (status == 0).then_some(limit)
}

/// Where the library that holds `address` is loaded, or null if none holds it.
fn library_of(address: usize) -> *mut c_void {
    // SAFETY: all zeros is a valid description to fill in, and the address is only looked up.
    unsafe {
        let mut found: libc::Dl_info = zeroed();
        libc::dladdr(address as *const c_void, &mut found);
        found.dli_fbase
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    extern "C" fn own_handler(_: c_int) {}

    fn install(signal: c_int, handler: usize, flags: c_int) {
        let action = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..action_of(signal) };
        // SAFETY: the handlers of this test take a signal's number, and no signal is sent.
        assert_eq!(unsafe { libc::sigaction(signal, &action, null_mut()) }, 0);
    }

    fn set_stack_limit(bytes: libc::rlim_t) {
        let limit = libc::rlimit { rlim_cur: bytes, ..stack_limit().unwrap() };
        // SAFETY: the pointer is to a live local.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_STACK, &limit) }, 0);
    }

    /// The C library stands in for the compiler's.
    #[test]
    fn overlapping_compilations_leave_the_process_its_own_state() {
        let (own, compilers) = (own_handler as *const () as usize, libc::exit as *const () as usize);
        let original = ProcessState::now();
        let limit = stack_limit().unwrap().rlim_cur;
        install(libc::SIGINT, own, libc::SA_ONSTACK);

        // The first to start is the first to end, so the second finds the first one's state, and leaves that behind.
        let step = Barrier::new(2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                preserved(compilers, || {
                    install(libc::SIGINT, compilers, 0);
                    step.wait();
                    step.wait();
                });
                step.wait();
            });
            step.wait();
            preserved(compilers, || {
                step.wait();
                step.wait();
                install(libc::SIGINT, compilers, 0);
                set_stack_limit(limit - 4096);
                // This one is the process's own doing.
                install(libc::SIGTERM, own, 0);
            });
        });

        let (interrupt, terminate) = (action_of(libc::SIGINT), action_of(libc::SIGTERM));
        let limit_after = stack_limit().unwrap().rlim_cur;
        original.restore(own);
        assert_eq!(limit_after, limit);
        assert_eq!((interrupt.sa_sigaction, interrupt.sa_flags & libc::SA_ONSTACK), (own, libc::SA_ONSTACK));
        assert_eq!(terminate.sa_sigaction, own);
    }
}
