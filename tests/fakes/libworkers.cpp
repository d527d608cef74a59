// Native threads for the tests of background work: a detached one, a queue's worker and OpenMP's.
#include <semaphore.h>

#include <ctime>
#include <thread>

static double read_cpu_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void compute(int milliseconds) {
    for (double end = read_cpu_seconds() + milliseconds * 1e-3; read_cpu_seconds() < end;) {}
}

extern "C" {

void run_detached(int milliseconds) { std::thread(compute, milliseconds).detach(); }
void run_joined(int milliseconds) { std::thread(compute, milliseconds).join(); }

void run_on_worker(int milliseconds) {
    static sem_t* jobs;
    if (!jobs) {
        sem_init(jobs = new sem_t, 0, 0);
        std::thread([=] { for (;;) if (!sem_wait(jobs)) compute(milliseconds); }).detach();
    }
    sem_post(jobs);
}

void run_parallel_region(int milliseconds) {
#pragma omp parallel num_threads(2)
    compute(milliseconds);
}
}
