//! The GPM counters of Hopper and later, each the difference of two samples.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId::{AnyTensorUtil, DramBwUtil, GraphicsUtil, SmUtil};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use super::calls::{Abort, Calls, is_unsupported};
use crate::reading::Activity;

/// The driver needs two samples more than 100 ms apart. A faster reader repeats the last figures.
const SHORTEST_WINDOW: Duration = Duration::from_millis(110);

/// What a sample is of. An id that comes back with another size is another instance.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Device,
    Instance { id: u32, compute_id: Option<u32>, slices: u32 },
}

struct Window<'driver> {
    sample: GpmSample<'driver>,
    opened: Instant,
    last: Activity,
    in_use: bool,
}

#[derive(Default)]
pub(super) struct Gpm<'driver> {
    supported: Option<bool>,
    windows: HashMap<Scope, Window<'driver>>,
}

impl<'driver> Gpm<'driver> {
    pub fn read(
        &mut self,
        calls: &mut Calls,
        device: &Device<'driver>,
        scope: Scope,
        take_sample: impl FnOnce() -> Result<GpmSample<'driver>, NvmlError>,
    ) -> Result<Activity, Abort> {
        // nvml-wrapper panics when it drops a sample that the library has no call to free.
        let can_free = device.nvml().lib().nvmlGpmSampleFree.is_ok();
        if self.supported.is_none() {
            self.supported = match device.gpm_support() {
                Err(error) if is_unsupported(&error) => Some(false),
                answer => calls.optional("gpm", answer)?,
            };
        }
        if !can_free || self.supported != Some(true) {
            return Ok(Activity::default());
        }
        if let Some(window) = self.windows.get_mut(&scope).filter(|window| window.opened.elapsed() < SHORTEST_WINDOW) {
            window.in_use = true;
            return Ok(window.last);
        }
        let Some(sample) = calls.optional("gpm", take_sample())? else { return Ok(Activity::default()) };
        let opened = Instant::now();
        let last = match self.windows.get(&scope) {
            Some(window) => between(calls, &window.sample, &sample)?,
            None => Activity::default(),
        };
        self.windows.insert(scope, Window { sample, opened, last, in_use: true });
        Ok(last)
    }

    /// Drops the samples of whatever the last reading did not find.
    pub fn forget_others(&mut self) {
        self.windows.retain(|_, window| std::mem::take(&mut window.in_use));
    }
}

fn between<'a>(calls: &mut Calls, earlier: &GpmSample<'a>, later: &GpmSample<'a>) -> Result<Activity, Abort> {
    let answer = gpm_metrics_get(later.nvml(), earlier, later, &[GraphicsUtil, SmUtil, AnyTensorUtil, DramBwUtil]);
    let mut ratios = [None; 4];
    for (ratio, metric) in ratios.iter_mut().zip(calls.optional("gpm", answer)?.unwrap_or_default()) {
        *ratio = calls.optional("gpm", metric)?.and_then(|metric| calls.ratio("gpm", metric.value));
    }
    let [busy, sm, tensor, dram] = ratios;
    Ok(Activity { busy, sm, tensor, dram })
}
