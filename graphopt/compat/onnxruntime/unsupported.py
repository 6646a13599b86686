"""The names of onnxruntime that graphopt refuses, each with its reason."""

from graphopt.session import refusal

_CLASSES = {
    refusal.NO_ADAPTERS: "AdapterFormat LoraAdapter",
    refusal.NO_SPARSE_VALUES: "OrtSparseFormat SparseTensor",
    refusal.NO_COMPILED_MODELS: "ModelCompiler ModelPackage ModelPackageComponentContext ModelPackageContext "
    "ModelPackageOptions ModelPackageWriteMode OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer "
    "OrtExternalInitializerInfo",
    refusal.NO_NATIVE_PROVIDERS: "OrtEpDevice OrtExecutionProviderDevicePolicy OrtHardwareDevice OrtHardwareDeviceType",
    "`graphopt inspect --providers` shows where nodes run": "OrtEpAssignedNode OrtEpAssignedSubgraph",
    "give a stream as the CUDA option user_compute_stream": "OrtSyncStream",
    "use session.io_binding()": "SessionIOBinding",
}
_FUNCTIONS = {
    refusal.NO_NATIVE_PROVIDERS: "register_execution_provider_library unregister_execution_provider_library",
}

PLACEHOLDERS: dict[str, object] = {
    name: placeholder(name, reason)
    for placeholder, table in ((refusal.refused_class, _CLASSES), (refusal.refused, _FUNCTIONS))
    for reason, names in table.items()
    for name in names.split()
}
