//! Takes the program's arguments out of what is made for sharing, since they often hold secrets.

use trace_format::meta::Meta;

/// Stands for the arguments that were left out.
const LEFT_OUT: &str = "…";

/// Programs whose first argument, after their own flags, is a script. Versions are ignored.
const INTERPRETERS: [&str; 14] = [
    "python",
    "pypy",
    "ipython",
    "pt_main_thread",
    "sh",
    "bash",
    "dash",
    "zsh",
    "julia",
    "node",
    "perl",
    "ruby",
    "lua",
    "Rscript",
];

/// Programs and Python modules that take flags of their own, and then a Python script.
const LAUNCHERS: [&str; 9] = [
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "accelerate.commands.launch",
    "deepspeed",
    "mpirun",
    "mpiexec",
    "srun",
];

/// Leaves only the program's name and script, and the variables that are settings or numbers.
pub fn withhold_arguments(meta: &mut Meta) {
    meta.command_line = name_and_script(&meta.command_line);
    meta.environment.retain(|name, value| {
        let is_setting = name.starts_with("CUDA_") && is_plain(&value.replace(',', ""));
        is_setting || value.is_empty() || value.parse::<u32>().is_ok()
    });
    // It only has to be equal in the ranks of one job.
    meta.job = (meta.job.take()).map(|job| match job.starts_with("job-") {
        true => job,
        false => format!("job-{}", &blake3::hash(job.as_bytes()).to_hex()[..12]),
    });
}

/// Whether a word could be a file's name, and is no flag, assignment, address or piece of code.
fn is_plain(word: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "/._+-".contains(letter);
    !word.starts_with('-') && word.chars().all(is_allowed)
}

fn is_one_of(names: &[&str], path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let unversioned = name.split(|letter: char| letter.is_ascii_digit()).next();
    names.contains(&unversioned.unwrap_or(name))
}

/// A command line without the arguments that may be private.
pub fn name_and_script(command_line: &[String]) -> Vec<String> {
    let Some((first, arguments)) = command_line.split_first() else {
        return Vec::new();
    };
    // A program that sets its title puts its whole command line into the first word.
    let name = first.split_whitespace().next().unwrap_or_default();
    if !is_plain(name) {
        return vec![LEFT_OUT.to_owned()];
    }
    let mut kept = vec![name];
    if is_one_of(&INTERPRETERS, name) {
        kept.extend(script(name, arguments));
    }
    if kept.last().is_some_and(|last| is_one_of(&LAUNCHERS, last)) {
        let mut words = arguments.iter().map(String::as_str);
        kept.extend(words.find(|word| word.ends_with(".py") && is_plain(word)));
    }
    if kept.len() < command_line.len() || name != first {
        kept.push(LEFT_OUT);
    }
    kept.into_iter().map(str::to_owned).collect()
}

/// An interpreter's script, or `-m` and a module. Nothing after a flag that may take code.
fn script<'a>(interpreter: &str, arguments: &'a [String]) -> Vec<&'a str> {
    let is_python = interpreter.contains("py") || interpreter.starts_with("pt_");
    let switches = match () {
        _ if is_python => "bBdEiIOPqsSuv",
        _ if interpreter.ends_with("sh") => "eluvx",
        _ => "",
    };
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty()) else {
            return Vec::from_iter(is_plain(word).then_some(word));
        };
        match letters.trim_start_matches(|letter| switches.contains(letter)) {
            "" => {}
            "m" if is_python => {
                let module = words.next().filter(|module| is_plain(module));
                return module.map_or(Vec::new(), |module| vec!["-m", module]);
            }
            "W" | "X" if is_python => _ = words.next(),
            joined if is_python && joined.starts_with(['W', 'X']) => {}
            _ => break,
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_and_the_script_stay() {
        for (given, kept) in [
            ("./app", "./app"),
            ("./app|KEY", "./app …"),
            ("./app|--config|KEY.py", "./app …"),
            ("python3.12|train.py", "python3.12 train.py"),
            (
                "/bin/python|-u|-X|dev|a/t.py|--key|KEY",
                "/bin/python a/t.py …",
            ),
            ("python|-um|pkg.main|KEY", "python -m pkg.main …"),
            ("python|-c|KEY", "python …"),
            ("python|-uc|KEY", "python …"),
            ("python|-|KEY", "python …"),
            ("bash|-ec|KEY", "bash …"),
            ("bash|-s|KEY", "bash …"),
            ("sh|-e|job.sh|KEY", "sh job.sh …"),
            ("julia|-e|KEY", "julia …"),
            ("node|https://u:KEY@host/a.js", "node …"),
            (
                "python|bin/torchrun|--rdzv-id|KEY|t.py|KEY",
                "python bin/torchrun t.py …",
            ),
            (
                "python|-m|torch.distributed.run|t.py",
                "python -m torch.distributed.run t.py",
            ),
            ("worker --token KEY||", "worker …"),
            ("app:--token=KEY", "…"),
        ] {
            let words: Vec<_> = given.split('|').map(str::to_owned).collect();
            let once = name_and_script(&words);
            assert_eq!(once.join(" "), kept);
            assert_eq!(name_and_script(&once), once);
        }
    }
}
