"""The names of onnxruntime that graphopt refuses, each with its reason."""

from graphopt.session import unsupported

_CLASSES = {
    unsupported.NO_ADAPTERS: "AdapterFormat LoraAdapter",
    unsupported.NO_SPARSE_VALUES: "OrtSparseFormat SparseTensor",
    unsupported.NO_COMPILED_MODELS: "ModelCompiler ModelPackage ModelPackageComponentContext ModelPackageContext "
    "ModelPackageOptions ModelPackageWriteMode OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer "
    "OrtExternalInitializerInfo",
    unsupported.NO_NATIVE_PROVIDERS: "OrtEpDevice OrtExecutionProviderDevicePolicy OrtHardwareDevice "
    "OrtHardwareDeviceType",
    "`graphopt inspect --providers` shows where nodes run": "OrtEpAssignedNode OrtEpAssignedSubgraph",
    "give a stream as the CUDA option user_compute_stream": "OrtSyncStream",
    "use session.io_binding()": "SessionIOBinding",
}
_FUNCTIONS = {
    unsupported.NO_NATIVE_PROVIDERS: "register_execution_provider_library unregister_execution_provider_library",
}

PLACEHOLDERS: dict[str, object] = {
    name: placeholder(name, reason)
    for placeholder, table in ((unsupported.refused_class, _CLASSES), (unsupported.refused, _FUNCTIONS))
    for reason, names in table.items()
    for name in names.split()
}
