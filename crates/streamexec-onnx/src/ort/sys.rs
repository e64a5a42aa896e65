//! The part of `onnxruntime_c_api.h` that we use, under its own names. `layout.rs` compares the two.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

/// That of ONNX Runtime 1.24, the oldest that has all of this.
pub const ORT_API_VERSION: u32 = 24;

pub type Status = *mut OrtStatus;

macro_rules! opaque {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque! {
    OrtApi OrtEpApi OrtEpDevice OrtEpGraphSupportInfo OrtGraph OrtHardwareDevice OrtKernelContext
    OrtKeyValuePairs OrtLogger OrtMemoryDevice OrtMemoryInfo OrtNode OrtNodeComputeContext OrtOpAttr
    OrtSessionOptions OrtStatus OrtSyncStream OrtTensorTypeAndShapeInfo OrtTypeInfo OrtValue OrtValueInfo
}

macro_rules! enums {
    ($($name:ident { $($constant:ident = $value:literal),* })*) => {
        $(pub type $name = c_int; $(#[allow(non_upper_case_globals)] pub const $constant: $name = $value;)*)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, c_int)] = &[$($((stringify!($constant), $value),)*)*];
    };
}

enums! {
    ONNXTensorElementDataType {}
    OrtAllocatorType { OrtDeviceAllocator = 0 }
    OrtDeviceMemoryType { OrtDeviceMemoryType_DEFAULT = 0 }
    OrtErrorCode { ORT_FAIL = 1 }
    OrtHardwareDeviceType { OrtHardwareDeviceType_CPU = 0, OrtHardwareDeviceType_GPU = 1 }
    OrtMemoryInfoDeviceType { OrtMemoryInfoDeviceType_CPU = 0, OrtMemoryInfoDeviceType_GPU = 1 }
    OrtOpAttrType {
        ORT_OP_ATTR_INT = 1, ORT_OP_ATTR_INTS = 2, ORT_OP_ATTR_FLOAT = 3, ORT_OP_ATTR_FLOATS = 4,
        ORT_OP_ATTR_STRING = 5, ORT_OP_ATTR_TENSOR = 8
    }
}

/// The functions that we call, each with its index in the runtime's table.
macro_rules! functions {
    ($name:ident from $table:ident { $($index:literal $function:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        pub struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $name {
            /// The table must be of our version or a later one.
            pub unsafe fn read(table: *const $table) -> Self {
                // SAFETY: such a table has a function of that type at each of these indices.
                unsafe { Self { $($function: *table.cast::<usize>().add($index).cast(),)* } }
            }

            /// The table, the field, its offset and its type.
            #[cfg(test)]
            pub const FIELDS: &[(&str, &str, usize, &str)] = &[$((
                stringify!($table),
                stringify!($function),
                $index * size_of::<usize>(),
                stringify!(fn($($argument),*) $(-> $result)?),
            ),)*];
        }
    };
}

functions!(FirstApi from OrtApi {
    0 CreateStatus(OrtErrorCode, *const c_char) -> Status;
});

functions!(Api from OrtApi {
    2 GetErrorMessage(*const OrtStatus) -> *const c_char;
    51 GetTensorMutableData(*mut OrtValue, *mut *mut c_void) -> Status;
    55 CastTypeInfoToTensorInfo(*const OrtTypeInfo, *mut *const OrtTensorTypeAndShapeInfo) -> Status;
    60 GetTensorElementType(*const OrtTensorTypeAndShapeInfo, *mut ONNXTensorElementDataType) -> Status;
    61 GetDimensionsCount(*const OrtTensorTypeAndShapeInfo, *mut usize) -> Status;
    90 KernelContext_GetInput(*const OrtKernelContext, usize, *mut *const OrtValue) -> Status;
    91 KernelContext_GetOutput(*mut OrtKernelContext, usize, *const i64, usize, *mut *mut OrtValue) -> Status;
    93 ReleaseStatus(*mut OrtStatus);
    94 ReleaseMemoryInfo(*mut OrtMemoryInfo);
    96 ReleaseValue(*mut OrtValue);
    193 KernelContext_GetGPUComputeStream(*const OrtKernelContext, *mut *mut c_void) -> Status;
    272 ReadOpAttr(*const OrtOpAttr, OrtOpAttrType, *mut c_void, usize, *mut usize) -> Status;
    289 GetValueInfoName(*const OrtValueInfo, *mut *const c_char) -> Status;
    290 GetValueInfoTypeInfo(*const OrtValueInfo, *mut *const OrtTypeInfo) -> Status;
    295 CreateKeyValuePairs(*mut *mut OrtKeyValuePairs);
    296 AddKeyValuePair(*mut OrtKeyValuePairs, *const c_char, *const c_char);
    298 GetKeyValuePairs(*const OrtKeyValuePairs, *mut *const *const c_char, *mut *const *const c_char, *mut usize);
    300 ReleaseKeyValuePairs(*mut OrtKeyValuePairs);
    307 HardwareDevice_Type(*const OrtHardwareDevice) -> OrtHardwareDeviceType;
    311 HardwareDevice_Metadata(*const OrtHardwareDevice) -> *const OrtKeyValuePairs;
    317 GetEpApi() -> *const OrtEpApi;
    318 GetTensorSizeInBytes(*const OrtValue, *mut usize) -> Status;
    320 CreateMemoryInfo_V2(*const c_char, OrtMemoryInfoDeviceType, u32, i32, OrtDeviceMemoryType, usize, OrtAllocatorType, *mut *mut OrtMemoryInfo) -> Status;
    326 ValueInfo_GetInitializerValue(*const OrtValueInfo, *mut *const OrtValue) -> Status;
    331 ValueInfo_IsConstantInitializer(*const OrtValueInfo, *mut bool) -> Status;
    344 Graph_GetNumNodes(*const OrtGraph, *mut usize) -> Status;
    345 Graph_GetNodes(*const OrtGraph, *mut *const OrtNode, usize) -> Status;
    346 Graph_GetParentNode(*const OrtGraph, *mut *const OrtNode) -> Status;
    349 Node_GetName(*const OrtNode, *mut *const c_char) -> Status;
    350 Node_GetOperatorType(*const OrtNode, *mut *const c_char) -> Status;
    351 Node_GetDomain(*const OrtNode, *mut *const c_char) -> Status;
    352 Node_GetSinceVersion(*const OrtNode, *mut c_int) -> Status;
    353 Node_GetNumInputs(*const OrtNode, *mut usize) -> Status;
    354 Node_GetInputs(*const OrtNode, *mut *const OrtValueInfo, usize) -> Status;
    355 Node_GetNumOutputs(*const OrtNode, *mut usize) -> Status;
    356 Node_GetOutputs(*const OrtNode, *mut *const OrtValueInfo, usize) -> Status;
    357 Node_GetNumImplicitInputs(*const OrtNode, *mut usize) -> Status;
    358 Node_GetImplicitInputs(*const OrtNode, *mut *const OrtValueInfo, usize) -> Status;
    359 Node_GetNumAttributes(*const OrtNode, *mut usize) -> Status;
    360 Node_GetAttributes(*const OrtNode, *mut *const OrtOpAttr, usize) -> Status;
    362 OpAttr_GetTensorAttributeAsOrtValue(*const OrtOpAttr, *mut *mut OrtValue) -> Status;
    363 OpAttr_GetType(*const OrtOpAttr, *mut OrtOpAttrType) -> Status;
    364 OpAttr_GetName(*const OrtOpAttr, *mut *const c_char) -> Status;
    367 Node_GetGraph(*const OrtNode, *mut *const OrtGraph) -> Status;
    368 Node_GetEpName(*const OrtNode, *mut *const c_char) -> Status;
    378 GetTensorData(*const OrtValue, *mut *const c_void) -> Status;
    379 GetSessionOptionsConfigEntries(*const OrtSessionOptions, *mut *mut OrtKeyValuePairs) -> Status;
    384 SyncStream_GetHandle(*mut OrtSyncStream) -> *mut c_void;
    390 TensorTypeAndShape_HasShape(*const OrtTensorTypeAndShapeInfo) -> bool;
    414 GetTensorElementTypeAndShapeDataReference(*const OrtValue, *mut ONNXTensorElementDataType, *mut *const i64, *mut usize) -> Status;
});

functions!(EpApi from OrtEpApi {
    0 CreateEpDevice(*mut OrtEpFactory, *const OrtHardwareDevice, *const OrtKeyValuePairs, *const OrtKeyValuePairs, *mut *mut OrtEpDevice) -> Status;
    2 EpGraphSupportInfo_AddNodesToFuse(*mut OrtEpGraphSupportInfo, *const *const OrtNode, usize, *const OrtNodeFusionOptions) -> Status;
    5 EpDevice_AddAllocatorInfo(*mut OrtEpDevice, *const OrtMemoryInfo) -> Status;
    9 MemoryDevice_GetDeviceType(*const OrtMemoryDevice) -> OrtMemoryInfoDeviceType;
    11 MemoryDevice_GetVendorId(*const OrtMemoryDevice) -> u32;
});

/// Both are set before the runtime has any object of ours.
pub static FIRST_API: OnceLock<FirstApi> = OnceLock::new();
pub static APIS: OnceLock<(Api, EpApi)> = OnceLock::new();

pub fn api() -> &'static Api {
    &APIS.wait().0
}

pub fn ep_api() -> &'static EpApi {
    &APIS.wait().1
}

/// Structs as the header has them. A field without a signature is a function that we leave null.
macro_rules! structs {
    ($($name:ident { $($field:ident $(: $plain:ty)? $(= ($($argument:ty),*) $(-> $result:ty)?)?,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Default)]
            pub struct $name {
                $(pub $field: structs!(@type $($plain)? $(= ($($argument),*) $(-> $result)?)?),)*
            }
        )*
        #[cfg(test)]
        pub const SIZES: &[(&str, usize)] = &[$((stringify!($name), size_of::<$name>()),)*];
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, &str)] = &[$($((
            stringify!($name),
            stringify!($field),
            std::mem::offset_of!($name, $field),
            stringify!($($plain)? $(fn($($argument),*) $(-> $result)?)?),
        ),)*)*];
    };
    (@type) => { Option<extern "C" fn()> };
    (@type = ($($argument:ty),*) $(-> $result:ty)?) => { Option<unsafe extern "C" fn($($argument),*) $(-> $result)?> };
    (@type $plain:ty) => { $plain };
}

structs! {
    OrtApiBase {
        GetApi = (u32) -> *const OrtApi,
        GetVersionString = () -> *const c_char,
    }
    OrtAllocator {
        version: u32,
        Alloc = (*mut OrtAllocator, usize) -> *mut c_void,
        Free = (*mut OrtAllocator, *mut c_void),
        Info = (*const OrtAllocator) -> *const OrtMemoryInfo,
        Reserve = (*mut OrtAllocator, usize) -> *mut c_void,
        GetStats,
        AllocOnStream,
    }
    OrtDataTransferImpl {
        ort_version_supported: u32,
        Release = (*mut OrtDataTransferImpl),
        CanCopy = (*const OrtDataTransferImpl, *const OrtMemoryDevice, *const OrtMemoryDevice) -> bool,
        CopyTensors = (*mut OrtDataTransferImpl, *mut *const OrtValue, *mut *mut OrtValue, *mut *mut OrtSyncStream, usize) -> Status,
    }
    OrtSyncNotificationImpl {
        ort_version_supported: u32,
        Release = (*mut OrtSyncNotificationImpl),
        Activate = (*mut OrtSyncNotificationImpl) -> Status,
        WaitOnDevice = (*mut OrtSyncNotificationImpl, *mut OrtSyncStream) -> Status,
        WaitOnHost = (*mut OrtSyncNotificationImpl) -> Status,
    }
    OrtSyncStreamImpl {
        ort_version_supported: u32,
        Release = (*mut OrtSyncStreamImpl),
        GetHandle = (*mut OrtSyncStreamImpl) -> *mut c_void,
        CreateNotification = (*mut OrtSyncStreamImpl, *mut *mut OrtSyncNotificationImpl) -> Status,
        Flush = (*mut OrtSyncStreamImpl) -> Status,
        OnSessionRunEnd = (*mut OrtSyncStreamImpl) -> Status,
    }
    OrtNodeFusionOptions {
        ort_version_supported: u32,
        drop_constant_initializers: bool,
    }
    OrtNodeComputeInfo {
        ort_version_supported: u32,
        CreateState = (*mut OrtNodeComputeInfo, *mut OrtNodeComputeContext, *mut *mut c_void) -> Status,
        Compute = (*mut OrtNodeComputeInfo, *mut c_void, *mut OrtKernelContext) -> Status,
        ReleaseState = (*mut OrtNodeComputeInfo, *mut c_void),
    }
    OrtEp {
        ort_version_supported: u32,
        GetName = (*const OrtEp) -> *const c_char,
        GetCapability = (*mut OrtEp, *const OrtGraph, *mut OrtEpGraphSupportInfo) -> Status,
        Compile = (*mut OrtEp, *mut *const OrtGraph, *mut *const OrtNode, usize, *mut *mut OrtNodeComputeInfo, *mut *mut OrtNode) -> Status,
        ReleaseNodeComputeInfos = (*mut OrtEp, *mut *mut OrtNodeComputeInfo, usize),
        GetPreferredDataLayout,
        ShouldConvertDataLayoutForOp,
        SetDynamicOptions,
        OnRunStart,
        OnRunEnd,
        CreateAllocator = (*mut OrtEp, *const OrtMemoryInfo, *mut *mut OrtAllocator) -> Status,
        CreateSyncStreamForDevice = (*mut OrtEp, *const OrtMemoryDevice, *mut *mut OrtSyncStreamImpl) -> Status,
        GetCompiledModelCompatibilityInfo,
        GetKernelRegistry,
        IsConcurrentRunSupported,
    }
    OrtEpFactory {
        ort_version_supported: u32,
        GetName = (*const OrtEpFactory) -> *const c_char,
        GetVendor = (*const OrtEpFactory) -> *const c_char,
        GetSupportedDevices = (*mut OrtEpFactory, *const *const OrtHardwareDevice, usize, *mut *mut OrtEpDevice, usize, *mut usize) -> Status,
        CreateEp = (*mut OrtEpFactory, *const *const OrtHardwareDevice, *const *const OrtKeyValuePairs, usize, *const OrtSessionOptions, *const OrtLogger, *mut *mut OrtEp) -> Status,
        ReleaseEp = (*mut OrtEpFactory, *mut OrtEp),
        GetVendorId = (*const OrtEpFactory) -> u32,
        GetVersion = (*const OrtEpFactory) -> *const c_char,
        ValidateCompiledModelCompatibilityInfo,
        CreateAllocator = (*mut OrtEpFactory, *const OrtMemoryInfo, *const OrtKeyValuePairs, *mut *mut OrtAllocator) -> Status,
        ReleaseAllocator = (*mut OrtEpFactory, *mut OrtAllocator),
        CreateDataTransfer = (*mut OrtEpFactory, *mut *mut OrtDataTransferImpl) -> Status,
        IsStreamAware = (*const OrtEpFactory) -> bool,
        CreateSyncStreamForDevice = (*mut OrtEpFactory, *const OrtMemoryDevice, *const OrtKeyValuePairs, *mut *mut OrtSyncStreamImpl) -> Status,
        GetHardwareDeviceIncompatibilityDetails,
        CreateExternalResourceImporterForDevice,
        GetNumCustomOpDomains,
        GetCustomOpDomains,
    }
}
