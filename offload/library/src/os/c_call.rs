//! The arguments of a C call whose signature is known only at run time.

/// Arguments for a C function. It ignores those that it does not take.
#[derive(Default)]
pub struct Words {
    pub words: [usize; 16],
    count: usize,
    pub floats: [u64; 2],
}

impl Words {
    pub fn of(given: &[usize]) -> Self {
        let mut words = Self::default();
        given.iter().for_each(|word| words.push(*word));
        words
    }

    pub fn push(&mut self, word: usize) {
        self.words[self.count] = word;
        self.count += 1;
    }

    /// # Safety
    /// `function` must be the address of a C function whose parameters these arguments, or the first of
    /// them, are valid for.
    pub unsafe fn pass_to(&self, function: usize) -> i32 {
        type W = usize;
        type Function =
            unsafe extern "C" fn(f64, f64, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = self.words;
        let [x, y] = self.floats.map(f64::from_bits);
        // SAFETY: the function takes the first of these, and in the System V convention more do no harm.
        unsafe {
            std::mem::transmute::<usize, Function>(function)(
                x, y, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p,
            )
        }
    }
}
