# shellcheck shell=bash
# Source this from bash or zsh, in place of CANN's script, to build and run programs on npulink.

ASCEND_HOME_PATH=$(dirname "$(realpath "${BASH_SOURCE[0]:-$0}")")
export ASCEND_HOME_PATH
export ASCEND_TOOLKIT_HOME=$ASCEND_HOME_PATH
export LIBRARY_PATH=$ASCEND_HOME_PATH/lib64${LIBRARY_PATH:+:$LIBRARY_PATH}
export LD_LIBRARY_PATH=$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$ASCEND_HOME_PATH/python/site-packages${PYTHONPATH:+:$PYTHONPATH}
