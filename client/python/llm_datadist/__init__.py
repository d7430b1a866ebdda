"""LLM-DataDist on npulink, in its cache-manager mode.

A wrong type raises TypeError, an integer outside its C type ValueError, and any other failure
LLMException. Calls may come from any thread, and release the GIL while they block. Importing
attaches to no daemon.
"""

from llm_datadist.configs import LLMClusterInfo, LLMConfig, LlmConfig, LLMRole
from llm_datadist.data_type import DataType
from llm_datadist.status import LLMException, LLMStatusCode, Status
from llm_datadist.v2.llm_datadist import LLMDataDist
from llm_datadist.v2.llm_types import (
    BlocksCacheKey, Cache, CacheDesc, CacheKey, CacheKeyByIdAndIndex, CacheTask, KvCache,
    LayerSynchronizer, MemInfo, Memtype, Placement, RegisterMemStatus, TransferConfig,
    TransferWithCacheKeyConfig)

__all__ = [
    "BlocksCacheKey", "Cache", "CacheDesc", "CacheKey", "CacheKeyByIdAndIndex", "CacheTask",
    "DataType", "KvCache", "LLMClusterInfo", "LLMConfig", "LLMDataDist", "LLMException", "LLMRole",
    "LLMStatusCode", "LayerSynchronizer", "LlmConfig", "MemInfo", "Memtype", "Placement",
    "RegisterMemStatus", "Status", "TransferConfig", "TransferWithCacheKeyConfig"]

#: The vendor lists here the names that its cache-manager mode has.
v2_list = list(__all__)
