mod stand_in;

use gpuledger_tests::{ShimNode, run, workload};
