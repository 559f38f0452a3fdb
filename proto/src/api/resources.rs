//! Arithmetic on amounts of resources. It saturates, so absurd amounts fit nowhere.

use crate::v1::{Amount, Resources};

impl Resources {
    /// No resources at all.
    pub const NONE: &'static Self = &Self { cpu_millis: 0, memory_bytes: 0, pods: 0, others: Vec::new() };

    /// The amount of a resource by its Kubernetes name; cpu is in millicores.
    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu_millis,
            "memory" => self.memory_bytes,
            "pods" => self.pods,
            _ => self.others.iter().find(|amount| amount.name == name).map_or(0, |amount| amount.value),
        }
    }

    /// The GPUs of all makes.
    pub fn gpus(&self) -> i64 {
        let is_gpu = |name: &str| name.ends_with("/gpu") || matches!(name, "gpu.intel.com/i915" | "gpu.intel.com/xe");
        self.others.iter().filter(|amount| is_gpu(&amount.name)).fold(0, |sum, amount| sum.saturating_add(amount.value))
    }

    pub(crate) fn slot(&mut self, name: &str) -> &mut i64 {
        match name {
            "cpu" => &mut self.cpu_millis,
            "memory" => &mut self.memory_bytes,
            "pods" => &mut self.pods,
            _ => {
                let at = self.others.binary_search_by(|amount| amount.name.as_str().cmp(name)).unwrap_or_else(|at| {
                    self.others.insert(at, Amount { name: name.into(), value: 0 });
                    at
                });
                &mut self.others[at].value
            }
        }
    }

    fn combine(&mut self, other: &Self, with: impl Fn(i64, i64) -> i64) {
        self.cpu_millis = with(self.cpu_millis, other.cpu_millis);
        self.memory_bytes = with(self.memory_bytes, other.memory_bytes);
        self.pods = with(self.pods, other.pods);
        for amount in &other.others {
            let slot = self.slot(&amount.name);
            *slot = with(*slot, amount.value);
        }
    }

    /// Adds `other`, `times` times; a negative `times` subtracts.
    pub fn add(&mut self, other: &Self, times: i64) {
        self.combine(other, |mine, theirs| mine.saturating_add(theirs.saturating_mul(times)));
    }

    /// Raises each amount to that of `other`, where that is larger.
    pub fn at_least(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    pub(crate) fn is_negative(&self) -> bool {
        let others = self.others.iter().map(|amount| amount.value);
        [self.cpu_millis, self.memory_bytes, self.pods].into_iter().chain(others).any(|value| value < 0)
    }
}
