//! Shows that a printed file compiles to the same machine code as its original.

use super::files::File;
use super::judges::{Ptxas, architecture};
use anyhow::{Result, ensure};
use object::{Object, ObjectSection};
use std::fs;

type Sections = Vec<(String, Vec<u8>)>;

/// The code and data of a text, by section. Debug sections hold the PTX's own lines, so they differ.
fn machine_code(ptxas: &Ptxas, text: &str) -> Result<Option<Sections>> {
    if !ptxas.compile(text, &architecture(text), "-O0")?.accepted {
        return Ok(None);
    }
    let cubin = fs::read(ptxas.output())?;
    let mut sections = Vec::new();
    for section in object::File::parse(&*cubin)?.sections() {
        let name = section.name()?;
        if [".text", ".nv.constant", ".nv.global", ".nv.info"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            sections.push((name.to_owned(), section.data().unwrap_or_default().to_vec()));
        }
    }
    Ok(Some(sections))
}

pub fn run(ptxas: &Ptxas, files: &[File]) -> Result<()> {
    let (mut same, mut different, mut bytes) = (0, 0, 0);
    for file in files {
        let Some(original) = machine_code(ptxas, &file.text)? else {
            continue;
        };
        bytes += original.iter().map(|(_, data)| data.len()).sum::<usize>();
        if machine_code(ptxas, &ptx_parser::parse(&file.text).0.to_string())? == Some(original) {
            same += 1;
        } else {
            different += 1;
            println!("differs: {}", file.path.display());
        }
    }
    println!(
        "{same} files compile to the same code and data ({bytes} bytes), {different} differ, and ptxas refuses {}",
        files.len() - same - different
    );
    ensure!(
        different == 0 && bytes > 0,
        "printing must keep the machine code"
    );
    Ok(())
}
