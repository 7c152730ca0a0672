//! What `run --capture` puts in a capsule, and what it says when it cannot.

use crate::harness::*;
use trace_format::capsule::{Attribute, Capsule, Ending, MemoryKind, Place, Resource, When};

fn capsules(case: &Case) -> Vec<Capsule> {
    let mut files = files_under(&case.path("trace"));
    files.retain(|path| path.extension().is_some_and(|end| end == "capsule"));
    files.sort();
    files
        .iter()
        .map(|path| Capsule::open(path).unwrap())
        .collect()
}

fn one(capsules: Vec<Capsule>) -> Capsule {
    assert_eq!(capsules.len(), 1);
    capsules.into_iter().next().unwrap()
}

fn captured(program: &str, scenario: &str, flags: &[&str]) -> Case {
    Case::new(program, scenario)
        .flags(flags)
        .record_unchanged(Mode::Run)
}

/// The ids of the allocations that are no variables.
fn allocations(capsule: &Capsule) -> Vec<u64> {
    let buffers = capsule.buffers().iter();
    let memory = buffers.filter(|buffer| matches!(buffer.place, Place::Memory { .. }));
    memory.filter_map(|buffer| buffer.allocation).collect()
}

#[test]
fn a_capsule_holds_the_code_the_arguments_and_memory_before_and_after() {
    let case = Case::new("launches", "three_copies")
        .driver("running")
        .flags(&["--capture", "copy_four@2"])
        .record_unchanged(Mode::Run);
    assert_has!(case.outcome.stderr, "1 capsule in trace/launches/capsules");
    let capsule = one(capsules(&case));
    assert!(capsule.path().ends_with("0001_copy_four_2.capsule"));
    assert_eq!(capsule.code().unwrap(), images::KERNELS.as_bytes());
    assert_eq!(capsule.ending(), Some(Ending::Completed));
    let to = capsule
        .buffers()
        .iter()
        .position(|buffer| buffer.allocation == Some(2))
        .unwrap();
    let address = capsule.buffers()[to].address().unwrap();
    assert_eq!(capsule.launch().arguments[8..], address.to_le_bytes());
    for (when, first) in [(When::Before, 1f32), (When::After, 2.0)] {
        assert_eq!(
            capsule.block(to, when, 0).unwrap()[..4],
            first.to_le_bytes()
        );
    }
}

fn has_the_shape_of_its_launch(route: &str) {
    let capsule = one(capsules(&captured(
        "launches",
        route,
        &["--capture", "axpy"],
    )));
    let launch = capsule.launch();
    assert_eq!((launch.grid, launch.block), ([4, 1, 1], [256, 1, 1]));
    assert_eq!((launch.arguments.len(), launch.parameters.len()), (24, 4));
    assert_eq!(
        launch.attributes == [Attribute::COOPERATIVE],
        route == "cooperative"
    );
    assert_eq!(allocations(&capsule), [1, 2]);
    let is_variable =
        |buffer: &&trace_format::capsule::Buffer| matches!(buffer.place, Place::Global { .. });
    assert_eq!(capsule.buffers().iter().filter(is_variable).count(), 2);
}
test_each!(has_the_shape_of_its_launch: plain, per_thread, extra, ex, cooperative, library_kernel, param_set);

#[test]
fn launch_attributes_and_compiler_options_are_kept() {
    let capsule = one(capsules(&captured(
        "reachable",
        "attributes",
        &["--capture", "."],
    )));
    let launch = capsule.launch();
    assert_eq!(
        (launch.grid, launch.block, launch.shared_bytes),
        ([4, 2, 1], [32, 1, 3], 512)
    );
    assert_eq!(
        launch.attributes,
        [Attribute {
            id: 4,
            value: [2, 1, 1]
        }]
    );
    assert_eq!(launch.jit_options, [(0, 40)]);
}

#[test]
fn pointers_in_buffers_and_variables_are_followed() {
    let found =
        |scenario, flags| allocations(&one(capsules(&captured("reachable", scenario, flags))));
    assert_eq!(found("ring", &["--capture", "touch"]), [1, 2, 3]);
    assert_eq!(found("through_variable", &["--capture", "nothing"]), [1]);
    let mut all = found("ring", &["--capture", "touch", "--capture-all-memory"]);
    all.sort();
    assert_eq!(all, [1, 2, 3, 4]);
}

#[test]
fn each_kind_of_memory_is_named() {
    use MemoryKind::*;
    let kind = |capsule: &Capsule| {
        capsule
            .buffers()
            .iter()
            .find_map(|buffer| match buffer.place {
                Place::Memory { kind, .. } => Some(kind),
                _ => None,
            })
    };
    let capsules = capsules(&captured(
        "launches",
        "every_kind",
        &["--capture", "touch@1-"],
    ));
    let expected = [
        Device, Device, Pooled, Pooled, Managed, Pinned, Pinned, Virtual,
    ];
    assert_eq!(Vec::from_iter(capsules.iter().filter_map(kind)), expected);
    assert_eq!(capsules.len(), 9);
}

#[test]
fn over_the_budget_named_memory_is_refused_and_followed_memory_is_left_out() {
    let case = captured(
        "reachable",
        "ring",
        &["--capture", "touch", "--capture-budget", "1M"],
    );
    let capsule = one(capsules(&case));
    assert_eq!(allocations(&capsule), [1]);
    assert_has!(
        only(&capsule.launch().remarks),
        "3.0 MiB",
        "--capture-budget"
    );
    assert_has!(
        case.calls_of("cuLaunchKernel")[0]["remarks"],
        "not captured: 3.0 MiB"
    );

    let case = captured(
        "reachable",
        "ring",
        &["--capture", "touch", "--capture-budget", "63"],
    );
    assert!(capsules(&case).is_empty());
    assert_has!(
        case.outcome.stderr,
        "--capture-budget",
        "XLA_PYTHON_CLIENT_PREALLOCATE=false"
    );
}

#[test]
fn objects_come_with_their_arrays_and_memory() {
    let case = Case::new("reachable", "objects")
        .driver("textured")
        .flags(&["--capture", "number"])
        .record();
    let capsule = one(capsules(&case));
    let objects = &capsule.launch().objects;
    let filter_mode =
        |object: &trace_format::capsule::Object| object.sampling.as_ref().map(|how| how.texture[3]);
    let found = Vec::from_iter(
        objects
            .iter()
            .map(|object| (object.handle, filter_mode(object))),
    );
    assert_eq!(found, [(2, Some(1)), (1, Some(1)), (1, None)]);
    assert!(matches!(
        objects[0].resource,
        Resource::Linear {
            format: 32,
            bytes: 64,
            ..
        }
    ));
    assert_eq!(allocations(&capsule), [3]);
    assert_eq!(objects[1].resource, objects[2].resource);
    let Resource::Array(array) = objects[1].resource else {
        panic!("{objects:?}");
    };
    assert_eq!(
        capsule.block(array, When::Before, 0).unwrap(),
        [0, 1, 10, 11, 100, 101, 110, 111]
    );
}

#[test]
fn a_kernel_that_faults_leaves_a_capsule_that_says_so() {
    let case = Case::new("launches", "fault")
        .driver("running")
        .flags(&["--capture", "faulting"])
        .record();
    assert_eq!(one(capsules(&case)).ending(), Some(Ending::Failed(700)));
}

#[test]
fn a_launch_without_a_capsule_is_told_why() {
    let case = captured("launches", "plain", &["--capture", "axpy", "--no-modules"]);
    assert!(capsules(&case).is_empty());
    assert_has!(
        case.calls_of("cuLaunchKernel")[0]["remarks"],
        "no capsule",
        "was not saved"
    );
    assert_has!(case.outcome.stderr, "capsule");
}

#[test]
fn a_captured_launch_gets_its_capsule_when_its_graph_runs() {
    let case = captured("launches", "captured_graph", &["--capture", "axpy"]);
    assert_has!(
        case.calls_of("cuLaunchKernel")[0]["remarks"],
        "no capsule",
        "graph"
    );
    assert_eq!(one(capsules(&case)).launch().number, 1);
}

#[test]
fn side_by_side_needs_no_folder_and_leaves_no_file() {
    let case = Case::new("launches", "three_copies")
        .driver("running")
        .env("ZLUDA_SIDE_BY_SIDE_LIB", build::driver("simulated"))
        .env("ZLUDA_DUMP_DIR", "")
        .env("TMPDIR", ".")
        .record_unchanged(Mode::DropIn);
    let differing = case
        .outcome
        .stderr
        .lines()
        .filter(|line| line.contains("differs"));
    assert_eq!(differing.count(), 3, "{}", case.outcome.stderr);
    assert_eq!(names_in(&case.path("")), [""; 0]);
}

#[test]
fn launches_that_the_second_driver_never_ran_do_not_count_as_agreeing() {
    let case = Case::new("launches", "plain")
        .env("CUTAPE_SIDE_BY_SIDE", "./missing.so")
        .record();
    assert_has!(
        case.outcome.stderr,
        "0 of 0",
        "1 more could not be compared"
    );
}
