//! How long one plan takes, by policy, shape and size.

#![allow(missing_docs)]

use std::{cell::LazyCell, time::Duration};

use clap::ValueEnum;
use criterion::{Criterion, SamplingMode};
use reseat_decider::{Context, Policy};
use reseat_tests::generator::{self, Generator, Shape};

fn main() {
    let brief = Duration::from_millis(300);
    let mut criterion =
        Criterion::default().sample_size(10).warm_up_time(brief).measurement_time(brief).configure_from_args();
    for (&shape, nodes) in Shape::value_variants().iter().flat_map(|shape| [(shape, 500), (shape, 5000)]) {
        let snapshot = LazyCell::new(|| Generator { shape, ..Generator::typical(nodes) }.snapshot().0);
        let mut group = criterion.benchmark_group(format!("{shape:?}/{nodes}"));
        group.sampling_mode(SamplingMode::Flat);
        for (name, text) in generator::policies().into_iter().filter(|(name, _)| *name != "consolidate") {
            let (policy, now) = (Policy::parse(&text).unwrap(), generator::NOW.parse().unwrap());
            group.bench_function(name, |bencher| {
                let snapshot = &*snapshot;
                // An actuator's snapshot is a copy of pointers, as this clone is.
                bencher
                    .iter(|| reseat_decider::plan(&snapshot.clone(), &policy, now, &Context::default(), &()).unwrap());
            });
        }
    }
}
