/* Preloaded, this fails changes to the files under $READ_ONLY for as long as $READ_ONLY_SWITCH exists.
   Linux does so after a disk's error, but refuses to remount a disk read-only while files are open. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static int refuses(const char *path) {
    const char *disk = getenv("READ_ONLY"), *when = getenv("READ_ONLY_SWITCH");
    if (!disk || strncmp(path, disk, strlen(disk)) || access(when, F_OK)) return 0;
    return errno = EROFS;
}

static int refuses_open(int fd) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return fd > STDERR_FILENO && readlink(link, path, sizeof path - 1) > 0 && refuses(path);
}

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))
#define GUARD(type, name, parameters, arguments, is_refused) \
    type name parameters { return is_refused ? -1 : REAL(name) arguments; }

GUARD(ssize_t, write, (int fd, const void *data, size_t n), (fd, data, n), refuses_open(fd))
GUARD(ssize_t, pwrite64, (int fd, const void *data, size_t n, off64_t at), (fd, data, n, at), refuses_open(fd))
GUARD(ssize_t, writev, (int fd, const struct iovec *data, int n), (fd, data, n), refuses_open(fd))
GUARD(ssize_t, pwritev64, (int fd, const struct iovec *data, int n, off64_t at), (fd, data, n, at), refuses_open(fd))
GUARD(ssize_t, pwritev64v2, (int fd, const struct iovec *data, int n, off64_t at, int flags),
      (fd, data, n, at, flags), refuses_open(fd))
GUARD(int, ftruncate64, (int fd, off64_t size), (fd, size), refuses_open(fd))
GUARD(int, fsync, (int fd), (fd), refuses_open(fd))
GUARD(int, fdatasync, (int fd), (fd), refuses_open(fd))
GUARD(int, truncate64, (const char *path, off64_t size), (path, size), refuses(path))
GUARD(int, mkdir, (const char *path, mode_t mode), (path, mode), (access(path, F_OK) && refuses(path)))
GUARD(int, unlink, (const char *path), (path), refuses(path))
GUARD(int, rename, (const char *from, const char *to), (from, to), refuses(to))

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return flags & (O_WRONLY | O_RDWR | O_CREAT) && refuses(path) ? -1 : REAL(open64)(path, flags, mode);
}
