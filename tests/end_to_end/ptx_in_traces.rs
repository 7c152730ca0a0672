//! `ptx check` judges a trace's PTX against its device and driver: here 9.0 and CUDA 13.0.

use crate::harness::images::{fatbin, plain, terminated};
use crate::harness::*;

fn ptx(version: &str, target: &str) -> String {
    format!(".version {version}\n.target {target}\n.address_size 64\n.entry k() {{ ret; }}\n")
}

/// A fatbin of PTX for these devices.
fn for_devices(numbers: &[u8]) -> Vec<u8> {
    let member = |number: &u8| {
        let mut entry = plain(&ptx("8.8", &format!("sm_{number}")));
        entry[28] = *number;
        entry
    };
    fatbin(&numbers.iter().map(member).collect::<Vec<_>>())
}

fn check(driver: &str, image: Vec<u8>) -> Outcome {
    let case = Case::new("modules", "try_each").file("image", image);
    case.driver(driver)
        .record()
        .cutape(&["ptx", "check", "trace"])
}

#[test]
fn plain_ptx_must_suit_the_device_and_the_driver() {
    let found = |text: String| check("simulated", terminated(&text));
    found(ptx("9.0", "sm_90a")).exits(0);
    assert_has!(
        found(ptx("8.8", "sm_100")).exits(1).stdout,
        "`sm_100`",
        "capability is 9.0"
    );
    assert_has!(
        found(ptx("9.1", "sm_90")).exits(1).stdout,
        "PTX 9.1",
        "CUDA 13.0"
    );
}

#[test]
fn a_fatbin_is_blamed_only_if_it_was_refused_and_has_nothing_for_the_device() {
    check("simulated", for_devices(&[100])).exits(0);
    check("choosy", for_devices(&[80, 100])).exits(0);
    let refused = check("choosy", for_devices(&[100, 120])).exits(1);
    assert_has!(refused.stdout, "`sm_100`", "`sm_120`", "2 errors");
}
