"""The KV connector of vLLM. docs/vllm.md describes it."""


def register() -> None:
    """vLLM calls this plug-in in each of its processes."""
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
    KVConnectorFactory.register_connector("NpulinkConnector", "npulink.vllm.connector",
                                          "NpulinkConnector")
