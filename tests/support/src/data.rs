//! Finds compiled GPU code, and what NVIDIA's tools say of it.
//!
//! Our own is in `tests/data`. A folder `shared` beside the checkout may add public data of the
//! same layout. No test needs that folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// A path in `tests/data`.
pub fn own_data(path: &str) -> PathBuf {
    Path::new(HERE).with_file_name("data").join(path)
}

/// A path in the public data, if that is beside the checkout.
pub fn public_data(path: &str) -> Option<PathBuf> {
    let folder = Path::new(HERE).join("../../../shared");
    Some(folder.join(path)).filter(|path| path.exists())
}

/// A line of an `INDEX.tsv`, which can be indexed by a column's heading.
#[derive(Debug)]
pub struct Row {
    /// The file that the line is about.
    pub path: PathBuf,
    cells: BTreeMap<String, String>,
}

impl std::ops::Index<&str> for Row {
    type Output = str;

    fn index(&self, heading: &str) -> &str {
        &self.cells[heading]
    }
}

/// The lines of `FOLDER/INDEX.tsv`: ours, and then any public ones.
pub fn index(folder: &str) -> Vec<Row> {
    let name = format!("{folder}/INDEX.tsv");
    let mut rows = Vec::new();
    for index in std::iter::once(own_data(&name)).chain(public_data(&name)) {
        let text = std::fs::read_to_string(&index).unwrap();
        let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
        let headings = lines.next().unwrap();
        let before = rows.len();
        rows.extend(lines.map(|line| {
            let cells: BTreeMap<_, _> = headings.clone().zip(line).collect();
            let path = index.with_file_name(&cells["file"]);
            Row { path, cells }
        }));
        assert!(rows.len() > before, "{index:?} lists nothing");
    }
    rows
}

/// A fatbin or cubin that nvcc made.
pub struct Image {
    /// Where it is.
    pub path: PathBuf,
    /// The `kind`, `arch` and `cuobjdump_sha256` of each member, in order.
    pub members: Vec<Row>,
}

impl Image {
    /// The SHA-256 of each member that `cuobjdump` extracts.
    pub fn hashes(&self) -> Vec<&str> {
        let all = self.members.iter().map(|row| &row["cuobjdump_sha256"]);
        all.filter(|&hash| hash != "-").collect()
    }
}

/// Our images, and any public ones.
pub fn images() -> Vec<Image> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for row in index("images") {
        files.entry(row.path.clone()).or_default().push(row);
    }
    let image = |(path, members)| Image { path, members };
    files.into_iter().map(image).collect()
}
