//! Turns a rank's CPU and GPU ticks into nanoseconds, in integers.

use std::collections::BTreeMap;

use super::record::{EventFile, Side};
use crate::error::{Error, Result};
use crate::input::Blob;
use crate::model::{Diagnostics, Nanos, Problem, Unit};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// AMD's slowest counter runs at 25 MHz and NVIDIA's clocks at about 2 GHz. A rate in MHz or in Hz,
/// where kHz belong, falls outside.
const REAL_GPU_HERTZ: std::ops::RangeInclusive<i128> = 10_000_000..=10_000_000_000;

/// A GPU stamp and the time that it stands for.
#[derive(Clone, Copy)]
pub struct Anchor {
    pub time: Nanos,
    pub stamp: u64,
}

pub struct Clocks {
    /// One CPU tick, as a fraction of nanoseconds.
    cpu_period: (i128, i128),
    /// Added to CPU stamps; ROCm 5.6 records them against a local clock.
    cpu_shift: i128,
    gpu_hertz: i128,
    /// ROCm 5.6 writes this in place of sync records.
    pub calibration: Option<Anchor>,
    /// Only RCCL writes the rate with a decimal point.
    pub decimal_rate: bool,
}

impl Clocks {
    pub fn read(
        files: &BTreeMap<String, &Blob>,
        rank: u32,
        events: &[EventFile],
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        let used = |side| events.iter().any(|file| file.side == side && file.has_records());
        let integer = |name: &str| {
            files
                .get(name)
                .map(|file| number(file, Unit::Nanos).map(|(value, _)| value))
                .transpose()
        };
        let missing = |name: &str| {
            Error::new(format!(
                "{name}_rank_{rank} is missing; rank {rank}'s events cannot be timed without it"
            ))
        };
        let positive =
            |name: &str, value: i128| match value {
                1.. => Ok(value),
                _ => Err(Error::new("a clock's rate or period must be above 0")
                    .in_file(&files[name].path)),
            };

        let cpu_period = match (integer("cpu_clock_period_num")?, integer("cpu_clock_period_den")?)
        {
            (Some(numerator), Some(denominator)) => (
                positive("cpu_clock_period_num", numerator)? * NANOS_PER_SECOND,
                positive("cpu_clock_period_den", denominator)?,
            ),
            _ => {
                diagnostics.count(
                    Problem::MissingClockFile,
                    usize::from(used(Side::Gpu) || used(Side::Cpu)),
                );
                (1, 1)
            }
        };
        let (gpu_hertz, decimal_rate) = match files.get("gpu_clock_rate") {
            // The file is in kHz; reading it a thousand times larger keeps its fraction.
            Some(file) => number(file, Unit::Micros)?,
            None if used(Side::Gpu) => return Err(missing("gpu_clock_rate")),
            None => (1, false),
        };
        let gpu_hertz = positive("gpu_clock_rate", gpu_hertz)?;
        if used(Side::Gpu) && !REAL_GPU_HERTZ.contains(&gpu_hertz) {
            diagnostics.count(Problem::ImpossibleClockRate, 1);
        }
        let cpu_period = if cpu_period.0 == cpu_period.1 { (1, 1) } else { cpu_period };
        let mut clocks =
            Self { cpu_period, cpu_shift: 0, gpu_hertz, calibration: None, decimal_rate };

        if files.keys().any(|name| name.starts_with("clock_calibration")) {
            let calibration = |part: &str| {
                let name = format!("clock_calibration_{part}");
                integer(&name)?.ok_or_else(|| missing(&name))
            };
            let time = clocks.cpu_time(calibration("gpu_cpu")? as u64);
            let time = time.ok_or_else(|| {
                Error::new(format!("rank {rank}'s calibration time is out of range"))
            })?;
            clocks.calibration = Some(Anchor { time, stamp: calibration("gpu_gpu")? as u64 });
            clocks.cpu_shift = calibration("cpu_global")? - calibration("cpu_local")?;
        }
        Ok(clocks)
    }

    /// AMD's GPUs stamp with one counter for the whole device, at one of two fixed rates.
    pub fn is_amd(&self) -> bool {
        matches!(self.gpu_hertz, 25_000_000 | 100_000_000)
    }

    pub fn cpu_time(&self, stamp: u64) -> Option<Nanos> {
        let ticks = i128::from(stamp) + self.cpu_shift;
        Nanos::checked(divide(ticks.checked_mul(self.cpu_period.0)?, self.cpu_period.1))
    }

    /// An event can be older than its anchor, so the difference is signed.
    pub fn gpu_time(&self, anchor: Anchor, stamp: u64) -> Option<Nanos> {
        let ticks = i128::from(stamp) - i128::from(anchor.stamp);
        Nanos::checked(
            i128::from(anchor.time.get()) + divide(ticks * NANOS_PER_SECOND, self.gpu_hertz),
        )
    }
}

/// Rounds to the nearest.
fn divide(dividend: i128, divisor: i128) -> i128 {
    if divisor == 1 { dividend } else { dividend.saturating_add(divisor / 2).div_euclid(divisor) }
}

/// The file's one number, scaled by `unit`, and whether it had a decimal point.
fn number(file: &Blob, unit: Unit) -> Result<(i128, bool)> {
    let text = file.small_text()?;
    let code = text.lines().filter_map(|line| line.split('#').next()?.split("//").next());
    let words: Vec<&str> = code.flat_map(str::split_whitespace).collect();
    match words[..] {
        [word] => Nanos::parse(word.as_bytes(), unit)
            .map(|value| (value.get().into(), word.contains('.'))),
        _ => None,
    }
    .ok_or_else(|| {
        let start: String = text.trim().chars().take(40).collect();
        Error::new(format!("expected one number, but found {start:?}")).in_file(&file.path)
    })
}
