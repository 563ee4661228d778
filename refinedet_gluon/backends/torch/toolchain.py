"""What `torch.compile` needs on a GPU: Triton builds a C extension for each kernel's launcher."""

import logging
import os
import shutil
import sysconfig
from pathlib import Path

logger = logging.getLogger("refinedet_gluon.training")


def check_toolchain() -> bool:
    """Returns whether Triton can build its extensions. If not, logs what is missing."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not any(map(shutil.which, compilers)):
        missing = f"a C compiler ({' or '.join(compilers)})"
    elif not header.is_file():
        missing = f"Python's development headers ({header})"
    else:
        return True
    logger.warning(f"training without torch.compile, which is slower; to use it, install {missing}")
    return False
