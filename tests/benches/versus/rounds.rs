//! Taking samples in turn, once every JVM has done compiling.

use std::time::Instant;

use crate::gauge::compiler_seconds;
use crate::report::SAMPLES;

/// A JVM is warm once its compilers take less than this share of a core during a sample.
const QUIET: f64 = 0.08;
const MOST_WARM_UPS: usize = 100;

pub trait Contender {
    fn pids(&self) -> Vec<u32>;
}

/// `None` stands for the floor.
impl<T: Contender> Contender for Option<&T> {
    fn pids(&self) -> Vec<u32> {
        self.map(T::pids).unwrap_or_default()
    }
}

impl<T: Contender> Contender for &T {
    fn pids(&self) -> Vec<u32> {
        T::pids(self)
    }
}

/// `sample` is told whether it counts.
pub fn rounds<T: Contender>(contenders: &[T], mut sample: impl FnMut(&T, bool)) {
    for contender in contenders {
        let compiling = || contender.pids().into_iter().map(compiler_seconds).sum::<f64>();
        let is_warm = (0..MOST_WARM_UPS).any(|_| {
            let (before, start) = (compiling(), Instant::now());
            sample(contender, false);
            compiling() - before < QUIET * start.elapsed().as_secs_f64()
        });
        if !is_warm {
            println!("A JVM was still compiling when the next rows were measured.");
        }
    }
    (0..SAMPLES).for_each(|_| contenders.iter().for_each(|contender| sample(contender, true)));
}
