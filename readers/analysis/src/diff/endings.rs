//! Compares how two processes ended, and the programs that they belong to.

use crate::diff::comparison::{Ambiguity, Comparison, Difference, Field, Kind};
use crate::ending::{Ending, Endings};
use crate::labels;
use trace_format::read::Process;

/// SIGKILL and SIGTERM.
const STOPPING_SIGNALS: [i32; 2] = [9, 15];

/// `reported` holds the endings of the two programs once they have been found to differ.
pub fn compare(processes: [&Process; 2], reported: &mut Option<[Ending; 2]>, out: &mut Comparison) {
    let [a, b] = processes.map(|process| Endings::read(&process.folder));
    let (own, program) = ([a.own, b.own], [a.program, b.program]);
    let differing = |[a, b]: [Option<Ending>; 2]| Some([a?, b?]).filter(|[a, b]| a != b);
    let difference = |subject: String, endings: [Ending; 2]| {
        let field = Field::new("ending", endings);
        Difference::in_field(Kind::Ending, processes[0].name.clone(), subject, field)
    };
    if let Some(endings) = differing(own) {
        // A program that succeeds may stop its workers, which then race to exit first.
        let may_be_stopped = |ending: &Ending| match ending {
            Ending::Signal(signal) => STOPPING_SIGNALS.contains(signal),
            Ending::ExitCode(code) => *code == 0,
        };
        let mut found = difference(labels::process(processes[0]), endings);
        if program == [Some(Ending::ExitCode(0)); 2] && endings.iter().all(may_be_stopped) {
            (found.kind, found.reason) = (Kind::Remark, Some(Ambiguity::Stopped));
        }
        out.add(found);
    }
    if let Some(endings) = differing(program)
        && reported.replace(endings).is_none()
        && own != program
    {
        out.add(difference("the program".to_owned(), endings));
    }
    for (side, letter) in ["A", "B"].into_iter().enumerate() {
        let known = |side: usize| own[side].or(program[side]);
        if let (Some(ending), None) = (known(side).filter(Ending::is_failure), known(1 - side)) {
            let process = labels::process(processes[side]);
            out.notes.push(format!(
                "{process} {ending} in {letter}, and the other trace does not say how it ended"
            ));
        }
    }
}
