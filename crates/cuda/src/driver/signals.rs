//! NVRTC installs its own handlers for Ctrl-C and other signals, and leaves them there. That would take them from the
//! command, from Python and from the JVM.

use std::ptr::{null, null_mut};

/// The process's handlers, which are put back when this is dropped.
pub struct SavedHandlers(Vec<(libc::c_int, libc::sigaction)>);

impl SavedHandlers {
    pub fn new() -> Self {
        let save = |signal| {
            // SAFETY: all zeros is a valid action, and the call only writes the current one there.
            unsafe {
                let mut action = std::mem::zeroed();
                (libc::sigaction(signal, null(), &mut action) == 0).then_some((signal, action))
            }
        };
        Self((1..32).filter_map(save).collect())
    }
}

impl Drop for SavedHandlers {
    fn drop(&mut self) {
        for (signal, action) in &self.0 {
            // SAFETY: this is the action that the signal had. The two signals that have none refuse it.
            unsafe { libc::sigaction(*signal, action, null_mut()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC; set PROTOLANE_NVRTC and run with --ignored"]
    fn kernels_compile_and_leave_the_handlers_of_signals_alone() {
        let handlers = || SavedHandlers::new().0.iter().map(|(_, action)| action.sa_sigaction).collect::<Vec<_>>();
        let before = handlers();
        crate::compile(&crate::scan::PROGRAM, (9, 0)).unwrap();
        assert_eq!(handlers(), before);
    }
}
