/* Preloaded into a pool. Each fault is enabled while a file with its name exists in $MARKER_DIRECTORY. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MARKER_PATH(path, name) char path[PATH_MAX]; snprintf(path, sizeof path, "%s/%s", getenv("MARKER_DIRECTORY"), name)

static int has_marker(const char *name) {
    MARKER_PATH(path, name);
    int saved_errno = errno, exists = access(path, F_OK) == 0;
    errno = saved_errno;
    return exists;
}

static void delay_sync(void) {
    if (!has_marker("slow-disk")) return;
    MARKER_PATH(path, "syncing");
    close(open(path, O_CREAT | O_WRONLY, 0600));
    while (has_marker("slow-disk")) usleep(2000);
}

int fsync(int fd) { delay_sync(); return REAL(fsync)(fd); }
int fdatasync(int fd) { delay_sync(); return REAL(fdatasync)(fd); }

pid_t fork(void) {
    if (!has_marker("no-fork")) return REAL(fork)();
    errno = EAGAIN;
    return -1;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += 86400 * (has_marker("clock-ahead") - has_marker("clock-behind"));
    return result;
}
