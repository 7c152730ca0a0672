//! The libraries whose calls can be recorded.

/// The releases of a library that share one header.
#[derive(Debug)]
pub struct Family {
    /// Its name in `--libraries` and in JSON.
    pub name: &'static str,
    /// How the names of its files start.
    pub file: &'static str,
    /// The first numbers of those files' versions.
    pub majors: &'static [&'static str],
    /// How the names of its functions start. Libraries that share this count as one for inner calls.
    pub prefix: &'static str,
    /// The variable that names a file to load in its place.
    pub variable: Option<&'static str>,
}

macro_rules! families {
    ($($name:literal $file:literal $majors:tt $prefix:literal $variable:expr;)*) => {
        &[$(Family { name: $name, file: $file, majors: &$majors, prefix: $prefix, variable: $variable }),*]
    };
}

/// Function ids hold a row's place, so new rows go only at the end.
pub const FAMILIES: &[Family] = families! {
    "cublas"   "libcublas"    ["12", "13"] "cublas"   Some("ZLUDA_BLAS_LIB");
    "cublasLt" "libcublasLt"  ["12", "13"] "cublas"   Some("ZLUDA_BLASLT_LIB");
    "cudnn"    "libcudnn"     ["8"]        "cudnn"    Some("ZLUDA_DNN8_LIB");
    "cudnn"    "libcudnn"     ["9"]        "cudnn"    Some("ZLUDA_DNN9_LIB");
    "cufft"    "libcufft"     ["11", "12"] "cufft"    Some("ZLUDA_FFT_LIB");
    "cusparse" "libcusparse"  ["12"]       "cusparse" Some("ZLUDA_SPARSE_LIB");
    "nvml"     "libnvidia-ml" ["1"]        "nvml"     Some("ZLUDA_NVML_LIB");
    "nccl"     "libnccl"      ["2"]        "nccl"     None;
};

/// The word of a list that stands for every library.
pub const ALL: &str = "all";

/// The names in a value of `--libraries`.
pub fn names(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

impl Family {
    /// Whether a word of such a list chooses it. `cublas` takes in `cublasLt`.
    pub fn answers_to(&self, word: &[u8]) -> bool {
        ([ALL, "1", self.name, self.prefix].iter())
            .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// If a file of this name is the library or a part of it: what follows `.so`, and whether it is a part.
    pub fn version_in<'a>(&self, file: &'a [u8]) -> Option<(&'a [u8], bool)> {
        let rest = file.strip_prefix(self.file.as_bytes())?;
        let at = rest.windows(3).position(|window| window == b".so")?;
        let is_it = match &rest[..at] {
            // A wheel's own copy has a hash there, and a plug-in a word.
            [b'-', hash @ ..] => hash.iter().all(u8::is_ascii_hexdigit),
            tail => matches!(tail, [] | [b'.' | b'_', ..]),
        };
        is_it.then(|| (&rest[at + 3..], rest[0] == b'_'))
    }

    /// Whether its header describes such a version.
    pub fn describes(&self, version: &[u8]) -> bool {
        let major = version.split(|&byte| byte == b'.').nth(1);
        (self.majors.iter()).any(|known| major == Some(known.as_bytes()))
    }
}
