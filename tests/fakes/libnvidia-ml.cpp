// A fake NVML, for the first device. Processes share its state through the files in
// $FAKE_GPU_STATE: each is named after a live process and holds its memory use in bytes,
// or sets one of the conditions below.
#include <signal.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

using Bytes = unsigned long long;
namespace fs = std::filesystem;
constexpr int SUCCESS = 0, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, FUNCTION_NOT_FOUND = 13;
struct Process { unsigned pid; Bytes memory; unsigned instances[2]; };

static fs::path get_state_path(const std::string& name = "") { return fs::path(std::getenv("FAKE_GPU_STATE")) / name; }
static bool has_condition(const char* condition) { return fs::exists(get_state_path(condition)); }
static Bytes read_number(const fs::path& path) { Bytes n = 0; std::ifstream(path) >> n; return n; }

static std::map<int, Bytes> read_memory_by_pid() {
    std::map<int, Bytes> memory_by_pid;
    for (auto& file : fs::directory_iterator(get_state_path()))
        if (int pid = std::atoi(file.path().filename().c_str()); pid && !kill(pid, 0)) memory_by_pid[pid] = read_number(file);
    return memory_by_pid;
}

extern "C" {

int nvmlInitWithFlags(unsigned) { return std::getenv("FAKE_GPU_STATE") ? SUCCESS : NOT_FOUND; }
int nvmlShutdown() { return SUCCESS; }
int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
    *device = "first";
    return !std::strncmp(uuid, has_condition("partition") ? "MIG-a0" : "GPU-a0", 6) ? SUCCESS : NOT_FOUND;
}
int nvmlDeviceGetMemoryInfo(void*, Bytes* total_free_used) {
    Bytes used = 1 << 20;  // used by the display
    for (auto [pid, bytes] : read_memory_by_pid()) used += bytes;
    total_free_used[0] = 1 << 30, total_free_used[1] = (1 << 30) - used, total_free_used[2] = used;
    return SUCCESS;
}
// With "container", pids are from the host's namespace. With "wide", each entry has
// the further field that early 535 drivers write.
static int list_processes(bool lists_mps_clients, unsigned* count, Process* list) {
    // "mps" holds the id of an MPS server, of which all other processes are clients.
    std::map<int, Bytes> memory_by_pid;
    for (auto [pid, bytes] : read_memory_by_pid())
        if (lists_mps_clients == (has_condition("mps") && Bytes(pid) != read_number(get_state_path("mps")))) memory_by_pid[pid] = bytes;
    bool fits = memory_by_pid.size() <= *count;
    *count = memory_by_pid.size();
    if (!fits) return INSUFFICIENT_SIZE;
    for (auto [pid, bytes] : memory_by_pid) {
        *list = {pid + 5'000'000u * has_condition("container"), bytes};
        list = (Process*)((Bytes*)(list + 1) + has_condition("wide"));
    }
    return SUCCESS;
}
int nvmlDeviceGetComputeRunningProcesses_v2(void*, unsigned* count, Process* list) {
    return list_processes(false, count, list);
}
int nvmlDeviceGetMPSComputeRunningProcesses_v3(void*, unsigned* count, Process* list) {
    return list_processes(true, count, list);
}
// "reasons" holds NVML's mask, which clears after it has been read "reads" times.
int nvmlDeviceGetCurrentClocksThrottleReasons(void*, Bytes* reasons) {
    *reasons = read_number(get_state_path("reasons"));
    if (Bytes remaining_reads = read_number(get_state_path("reads"))) {
        std::ofstream(get_state_path("reads")) << remaining_reads - 1;
        if (remaining_reads == 1) fs::remove(get_state_path("reasons"));
    }
    return SUCCESS;
}
// With "old", the driver predates these functions.
int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, Process* list) {
    return has_condition("old") ? FUNCTION_NOT_FOUND : nvmlDeviceGetComputeRunningProcesses_v2(device, count, list);
}
int nvmlDeviceGetCurrentClocksEventReasons(void* device, Bytes* reasons) {
    return has_condition("old") ? FUNCTION_NOT_FOUND : nvmlDeviceGetCurrentClocksThrottleReasons(device, reasons);
}
int nvmlDeviceGetClockInfo(void*, int, unsigned* mhz) { *mhz = read_number(get_state_path("mhz")); return SUCCESS; }
int nvmlDeviceGetMaxClockInfo(void*, int, unsigned* mhz) { *mhz = 2000; return SUCCESS; }
int nvmlSystemGetDriverVersion(char* version, unsigned) { version[0] = '1', version[1] = 0; return SUCCESS; }
}
