//! Measures `ptx_parser`: speed beside ptxas and another parser, peak memory, and growth with the input.
//!
//! Times are CPU times, so that other work on the machine counts little.

use super::files::{File, Files};
use super::judges::{Ptxas, architecture};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

/// ptxas takes minutes over larger files.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// How often we and a rival take turns, so that a busy spell cannot fall on one side only.
const TURNS: usize = 5;

const GROWING_HEADER: &str = ".version 8.0\n.target sm_80\n.entry k() {\n.reg .b32 %r<1000000>;\n";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    /// Another parser to race. Given files, it parses each five times and prints a line for each:
    /// the path, its bytes, the least seconds and the number of errors, with tabs between
    #[arg(long, value_name = "PROGRAM")]
    rival: Option<PathBuf>,
}

fn thread_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The user and system time of all children that have ended.
fn children_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let ticks: f64 = fields
        .skip(13)
        .take(2)
        .filter_map(|field| field.parse::<f64>().ok())
        .sum();
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// The least time of five runs.
fn time(mut work: impl FnMut()) -> f64 {
    let once = |_| {
        let start = thread_seconds();
        work();
        thread_seconds() - start
    };
    (0..5).map(once).fold(f64::MAX, f64::min)
}

fn parse(text: &str) {
    black_box(ptx_parser::parse(text));
}

fn check(text: &str) {
    black_box(ptx_parser::check(text.as_bytes()));
}

/// Runs in a process of its own, where the high-water mark is this file's alone.
pub fn print_peak_memory(path: &Path) -> Result<()> {
    let high_water = || -> Result<u64> {
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    };
    let before = high_water()?;
    let bytes = fs::read(path)?;
    black_box(ptx_parser::check(&bytes));
    let checking = high_water()? - before;
    black_box(ptx_parser::parse(&ptx_parser::decode(&bytes)));
    let times = |peak| peak as f64 / bytes.len() as f64;
    println!(
        "peak memory on {} bytes, text included: checking {:.1}x the file, whole tree {:.1}x",
        bytes.len(),
        times(checking),
        times(high_water()? - before)
    );
    ensure!(
        times(high_water()? - before) < 10.0,
        "missed the target of 10x"
    );
    Ok(())
}

/// Runs in a process of its own, as a user's check does, so that both sizes start with a cold heap.
pub fn print_check_time(path: &Path) -> Result<()> {
    let text = fs::read(path)?;
    // The first instruction loads the table, which would flatter the ratio.
    check(&format!("{GROWING_HEADER}add.s32 %r0, %r1, 1;}}"));
    let start = thread_seconds();
    black_box(ptx_parser::render(
        "a",
        &text,
        &ptx_parser::check(&text),
        false,
    ));
    println!("{}", thread_seconds() - start);
    Ok(())
}

fn growth(label: &str, line: impl Fn(usize) -> String) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let least_seconds = |lines: usize| {
        let body: String = (0..lines).map(&line).collect();
        fs::write(&file, format!("{GROWING_HEADER}{body}}}\n"))?;
        (0..5).try_fold(f64::MAX, |least, _| {
            let output = Command::new(std::env::current_exe()?)
                .args(["ptx", "check-time"])
                .arg(file.path())
                .output()?;
            ensure!(output.status.success(), "a check failed: {}", output.status);
            Ok(least.min(String::from_utf8_lossy(&output.stdout).trim().parse()?))
        })
    };
    let (small, large) = (least_seconds(20_000)?, least_seconds(200_000)?);
    println!(
        "ten times the lines, {label}: {:.1}x the time ({large:.2} s)",
        large / small
    );
    Ok(())
}

/// The rival's seconds for each file, and whether it found no error there.
fn rival_times(program: &Path, files: &[File]) -> Result<Vec<(f64, bool)>> {
    let name = program.display();
    let output = Command::new(program)
        .args(files.iter().map(|file| &file.path))
        .output()
        .with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", output.status);
    let read = |line: &str| {
        let mut fields = line.rsplit('\t');
        let errors: u64 = fields.next()?.parse().ok()?;
        Some((fields.next()?.parse().ok()?, errors == 0))
    };
    let times: Vec<_> = String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(|line| read(line).with_context(|| format!("{name} printed {line:?}, not a time")))
        .collect::<Result<_>>()?;
    ensure!(
        times.len() == files.len(),
        "{name} gave {} times for {} files",
        times.len(),
        files.len()
    );
    Ok(times)
}

/// How many times as fast as the rival we parse: the lesser of all files and those that it takes.
fn race(rival: &Path, files: &[File]) -> Result<f64> {
    let mut ours = vec![f64::MAX; files.len()];
    let mut theirs = vec![(f64::MAX, true); files.len()];
    for _ in 0..TURNS {
        for (best, (seconds, clean)) in theirs.iter_mut().zip(rival_times(rival, files)?) {
            *best = (seconds.min(best.0), clean);
        }
        for (best, file) in ours.iter_mut().zip(files) {
            *best = time(|| parse(&file.text)).min(*best);
        }
    }
    let mut least = f64::MAX;
    for (label, all) in [("all", true), ("without an error from the rival", false)] {
        let chosen = || (0..files.len()).filter(|&index| all || theirs[index].1);
        let sum = |of: &dyn Fn(usize) -> f64| chosen().map(of).sum::<f64>();
        let megabytes = sum(&|index| files[index].text.len() as f64) / 1e6;
        let (ours, theirs) = (sum(&|index| ours[index]), sum(&|index| theirs[index].0));
        println!(
            "{label}, {} files, {megabytes:.1} MB: we parse {:.0} MB/s and the rival {:.0} MB/s, {:.2}x as fast",
            chosen().count(),
            megabytes / ours,
            megabytes / theirs,
            theirs / ours
        );
        least = least.min(theirs / ours);
    }
    Ok(least)
}

pub fn run(ptxas: &Ptxas, options: &Options) -> Result<()> {
    let files = &options.files.read()?;
    let lead = options
        .rival
        .as_ref()
        .map(|rival| race(rival, files))
        .transpose()?;
    let megabytes = files.iter().map(|file| file.text.len()).sum::<usize>() as f64 / 1e6;
    let total = |work: fn(&str)| {
        files
            .iter()
            .map(|file| time(|| work(&file.text)))
            .sum::<f64>()
    };
    let parsing = total(parse);
    let checking = total(check);
    println!(
        "{} files, {megabytes:.1} MB: parsing {:.0} MB/s, checking {:.0} MB/s",
        files.len(),
        megabytes / parsing,
        megabytes / checking
    );

    growth("all right", |n| format!("add.s32 %r{n:06}, %r1, 1;\n"))?;
    growth("each a syntax error", |n| {
        format!("add.s32 %r{n:06} %r1, 1;\n")
    })?;
    growth("each another unknown opcode", |n| {
        format!("add{n:06}.s32 %r1, %r1, 1;\n")
    })?;
    growth("each another unknown modifier", |n| {
        format!("add.s{n:06} %r1, %r1, 1;\n")
    })?;
    growth("each another undeclared name", |n| {
        format!("add.s32 a{n:06}, %r1, 1;\n")
    })?;

    let (mut compiled, mut theirs, mut ours) = (0, 0.0, 0.0);
    for file in files
        .iter()
        .filter(|file| file.text.len() <= MAX_COMPILED_BYTES)
    {
        let start = children_seconds()?;
        if ptxas
            .compile(&file.text, &architecture(&file.text), "-O0")?
            .accepted
        {
            compiled += 1;
            theirs += children_seconds()? - start;
            ours += time(|| check(&file.text));
        }
    }
    println!(
        "{compiled} files that ptxas -O0 compiles: {theirs:.1} s for it, {ours:.3} s to check, {:.0}x as fast",
        theirs / ours
    );

    // On small files the process's fixed costs would hide the tree's.
    let most = files.iter().map(|file| file.text.len()).max().unwrap_or(0);
    for file in files.iter().filter(|file| file.text.len() >= most / 2) {
        crate::workspace::execute(
            Command::new(std::env::current_exe()?)
                .args(["ptx", "peak-memory"])
                .arg(&file.path),
        )?;
    }
    ensure!(theirs / ours >= 50.0, "missed the target of 50x");
    ensure!(
        lead.is_none_or(|lead| lead >= 1.5),
        "missed the target of 1.5x the rival"
    );
    Ok(())
}
