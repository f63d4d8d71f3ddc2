//! Makes the health calls that nvml-wrapper lacks, or cannot make for a single link.

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{self as sys, nvmlFieldValue_t, nvmlGridLicensableFeatures_t};

/// The scope that asks for a field's sum over all links.
pub(in crate::collect::nvml) const ALL_LINKS: u32 = u32::MAX;

/// The value of one NVML field.
#[derive(Clone, Copy)]
pub(in crate::collect::nvml) struct FieldValue {
    pub value: f64,
    /// A counter of 64 bits does not wrap.
    pub is_64_bit: bool,
}

/// Reads one field for each id and scope. Ids from 251 to 273 differ between drivers, and must not be asked for.
pub(in crate::collect::nvml) fn fields(
    device: &Device,
    wanted: impl Iterator<Item = (u32, u32)>,
) -> Result<Vec<Result<FieldValue, NvmlError>>, NvmlError> {
    let get_values = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the struct is all numbers, so zero is valid.
    let blank: nvmlFieldValue_t = unsafe { std::mem::zeroed() };
    // An entry that the driver leaves alone must not read as zero.
    let blank = nvmlFieldValue_t { nvmlReturn: sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED, ..blank };
    let mut values: Vec<_> =
        wanted.map(|(id, scope)| nvmlFieldValue_t { fieldId: id, scopeId: scope, ..blank }).collect();
    // SAFETY: the handle comes from this library, and the array has as many entries as its count says.
    nvml_try(unsafe { get_values(device.handle(), values.len() as i32, values.as_mut_ptr()) })?;
    let read = |field: nvmlFieldValue_t| {
        nvml_try(field.nvmlReturn)?;
        // SAFETY: every member of the union is a number, and all its bytes were set.
        let (value, is_64_bit) = unsafe {
            match field.valueType {
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => (field.value.dVal, true),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => (field.value.uiVal.into(), false),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => (field.value.siVal.into(), false),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => (field.value.usVal.into(), false),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => (field.value.sllVal as f64, true),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
                | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => (field.value.ullVal as f64, true),
                other => return Err(NvmlError::UnexpectedVariant(other)),
            }
        };
        Ok(FieldValue { value, is_64_bit })
    };
    Ok(values.into_iter().map(read).collect())
}

pub(in crate::collect::nvml) fn field(device: &Device, id: u32, scope: u32) -> Result<FieldValue, NvmlError> {
    fields(device, [(id, scope)].into_iter())?.remove(0)
}

/// The degrees Celsius that are left before the clocks are slowed.
pub(in crate::collect::nvml) fn temperature_margin(device: &Device) -> Result<i32, NvmlError> {
    let get_margin = nvml_sym(device.nvml().lib().nvmlDeviceGetMarginTemperature.as_ref())?;
    let version = size_of::<sys::nvmlMarginTemperature_v1_t>() as u32 | 1 << 24;
    let mut answer = sys::nvmlMarginTemperature_v1_t { version, marginTemperature: 0 };
    // SAFETY: the call writes one struct that we own.
    nvml_try(unsafe { get_margin(device.handle(), &mut answer) })?;
    Ok(answer.marginTemperature)
}

/// How many memory banks have all, many, some, few and none of their spare rows left.
pub(in crate::collect::nvml) fn spare_row_histogram(device: &Device) -> Result<[u32; 5], NvmlError> {
    let get_histogram = nvml_sym(device.nvml().lib().nvmlDeviceGetRowRemapperHistogram.as_ref())?;
    let mut banks = sys::nvmlRowRemapperHistogramValues_t { max: 0, high: 0, partial: 0, low: 0, none: 0 };
    // SAFETY: the call writes one struct that we own.
    nvml_try(unsafe { get_histogram(device.handle(), &mut banks) })?;
    Ok([banks.max, banks.high, banks.partial, banks.low, banks.none])
}

/// Rows remapped for corrected and for uncorrected errors, and whether a remapping is pending or has failed.
pub(in crate::collect::nvml) fn remapped_rows(device: &Device) -> Result<[u32; 4], NvmlError> {
    let get_rows = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let mut answer = [0; 4];
    let [corrected, uncorrected, pending, failed] = &mut answer;
    // SAFETY: the call writes four integers that we own.
    nvml_try(unsafe { get_rows(device.handle(), corrected, uncorrected, pending, failed) })?;
    Ok(answer)
}

/// Whether a vGPU has its licence.
pub(in crate::collect::nvml) fn is_licensed(device: &Device) -> Result<bool, NvmlError> {
    let get_features = nvml_sym(device.nvml().lib().nvmlDeviceGetGridLicensableFeatures_v4.as_ref())?;
    // SAFETY: the struct is all integers, so zero is valid, and the call writes no more than it.
    let (code, answer) = unsafe {
        let mut answer: nvmlGridLicensableFeatures_t = std::mem::zeroed();
        (get_features(device.handle(), &mut answer), answer)
    };
    nvml_try(code)?;
    if answer.isGridLicenseSupported == 0 {
        return Err(NvmlError::NotSupported);
    }
    let mut features = answer.gridLicensableFeatures.iter().take(answer.licensableFeaturesCount as usize);
    Ok(features.any(|feature| feature.featureState != 0))
}

/// Reads the raw mask of clock events, under either of the call's names. nvml-wrapper would hide garbage by cutting
/// it down to the known bits.
pub(in crate::collect::nvml) fn clock_events(device: &Device) -> Result<u64, NvmlError> {
    let library = device.nvml().lib();
    let call = library.nvmlDeviceGetCurrentClocksEventReasons.as_ref();
    let get_mask = nvml_sym(call.or(library.nvmlDeviceGetCurrentClocksThrottleReasons.as_ref()))?;
    let mut mask = 0;
    // SAFETY: the call writes one integer that we own.
    nvml_try(unsafe { get_mask(device.handle(), &mut mask) })?;
    Ok(mask)
}
