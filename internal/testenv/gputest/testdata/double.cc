// A stand-in for a GPU's driver and for NCCL; see package gputest.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdarg>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "kernels.h"

#include "cuda.h"

#include "hip.h"
#include "log.h"

#include "fabric.h"

#include "nccl.h"
