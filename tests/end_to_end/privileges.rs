//! Recording goes on after `setuid` and `chroot`, and the trace stays private.

use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

fn loses_nothing(how: &str) {
    let probe = Case::new("storage", "confined").arg(how);
    if probe.play(Mode::Untraced).code != 0 {
        return skip("changing the user or the root is not allowed here");
    }
    for (mode, rank) in [(Mode::Run, ""), (Mode::Run, "0"), (Mode::DropIn, "")] {
        let case = Case::new("storage", "confined").arg(how).env("RANK", rank);
        let case = case.record_in(mode);
        assert_lacks!(case.outcome.stderr, "warning");
        assert_counts(&marks(&case.calls()), 1..=25_000);
        assert_eq!(only(case.kernels())["name"], "touch");
        assert_eq!(only(case.extract("trace")).1, images::KERNELS.as_bytes());
        case.cutape(&["ptx", "check", "trace"]).exits(0);
        assert!(!list(&case.meta("storage")["devices"]).is_empty());
        if mode == Mode::DropIn {
            assert_eq!(
                case.read("trace/storage/log.txt").matches(MARK).count(),
                25_000
            );
        }
        let folder = case.path("trace/storage").metadata().unwrap();
        assert_eq!(folder.permissions().mode() & 0o777, 0o700);
    }
}

test_each!(loses_nothing: setuid, chroot, chroot_and_setuid);
