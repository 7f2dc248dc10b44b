// Does exactly what the tests and benchmarks of snoop and history expect to see. The first argument picks what.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// The calls are made by number, so that the C library cannot swap them for others.
static int use_files(void) {
    struct stat status;
    struct timespec nap = {.tv_nsec = 200000000};
    syscall(SYS_mkdirat, AT_FDCWD, "/tmp/work", 0750);
    syscall(SYS_chdir, "/tmp/work");
    long folder = syscall(SYS_openat, AT_FDCWD, ".", O_RDONLY | O_DIRECTORY);
    long file = syscall(SYS_openat, folder, "new", O_WRONLY | O_CREAT | O_EXCL, 0600);
    syscall(SYS_write, file, "buffer-content", 14);
    syscall(SYS_newfstatat, AT_FDCWD, "../missing", &status, 0);
    syscall(SYS_renameat2, folder, "new", AT_FDCWD, "/tmp/moved", 0);
    syscall(SYS_symlinkat, "target", folder, "link");
    syscall(SYS_unlinkat, AT_FDCWD, "link", 0);
    syscall(SYS_write, syscall(SYS_openat, AT_FDCWD, "/dev/full", O_WRONLY), "x", 1);
    syscall(SYS_openat, AT_FDCWD, "/etc/shadow", O_WRONLY | O_CREAT, 0600);
    syscall(SYS_openat, AT_FDCWD, (void *)8, O_RDONLY);
    syscall(SYS_nanosleep, &nap, NULL);
    syscall(SYS_execve, "nothing", NULL, NULL);
    return 3;
}

static int tcp_socket(const char *address, int port, int (*use)(int, const struct sockaddr *, socklen_t)) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(address)};
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    use(descriptor, (struct sockaddr *)&to, sizeof(to));
    return descriptor;
}

static int use_tcp(void) {
    char data[5000] = {0};
    int listener = tcp_socket("127.0.0.1", 7000, bind);
    listen(listener, 8);
    tcp_socket("127.0.0.1", 7000, bind);
    tcp_socket("127.0.0.1", 7001, connect);
    tcp_socket("224.0.0.1", 7002, connect);

    int client = tcp_socket("127.0.0.1", 7000, connect);
    int server = accept(listener, NULL, NULL);
    send(client, data, 5000, 0);
    recv(server, data, 5000, MSG_WAITALL);
    send(server, data, 70, 0);
    recv(client, data, 70, MSG_WAITALL);
    close(client);
    recv(server, data, 1, 0);
    close(server);

    client = tcp_socket("127.0.0.1", 7000, connect);
    server = accept(listener, NULL, NULL);
    struct linger abort_at_close = {.l_onoff = 1};
    setsockopt(server, SOL_SOCKET, SO_LINGER, &abort_at_close, sizeof(abort_at_close));
    close(server);
    return recv(client, data, 1, 0) != -1;
}

static void *exit_at_once(void *barrier) {
    pthread_barrier_wait(barrier);
    _exit(7);
}

// Each child has four threads that all end it at the same moment.
static int end_threads(long children) {
    for (long i = 0; i < children; i++) {
        if (fork() == 0) {
            pthread_barrier_t barrier;
            pthread_t thread;
            pthread_barrier_init(&barrier, NULL, 4);
            for (int j = 0; j < 3; j++)
                pthread_create(&thread, NULL, exit_at_once, &barrier);
            exit_at_once(&barrier);
        }
        wait(NULL);
    }
    return 0;
}

// Fails to open /numbered/0, /numbered/1 and so on, at `rate` a second if that is not 0. Prints the seconds that it
// took.
static int open_numbered(long count, long rate) {
    double start = now();
    for (long i = 0; i < count; i++) {
        char path[32];
        snprintf(path, sizeof(path), "/numbered/%ld", i);
        syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
        while (rate && i % (rate / 200 + 1) == 0 && now() - start < (double)i / rate)
            usleep(500);
    }
    return printf("%f\n", now() - start) < 0;
}

// One-byte reads and writes. Prints the seconds that they took.
static int copy_bytes(long count) {
    int from = open("/dev/zero", O_RDONLY);
    int to = open("/dev/null", O_WRONLY);
    double start = now();
    char byte;
    for (long i = 0; i < count; i++) {
        if (read(from, &byte, 1) != 1 || write(to, &byte, 1) != 1)
            return 1;
    }
    return printf("%f\n", now() - start) < 0;
}

// Forks children that exit at once. Prints the seconds that they took.
static int fork_children(long count) {
    double start = now();
    for (long i = 0; i < count; i++) {
        if (fork() == 0)
            _exit(0);
        wait(NULL);
    }
    return printf("%f\n", now() - start) < 0;
}

// Stands for a quiet service of `count` processes. Every other one wakes each second, works, and changes its size.
static int serve(long count) {
    long number = 0;
    while (number + 1 < count && fork() != 0)
        number++;
    srand(getpid() ^ (long)(now() * 1e6));
    for (char *memory = NULL; number % 2 == 0; sleep(1)) {
        size_t size = (rand() % 64 + 64) << 12;
        memory = memset(realloc(memory, size), 1, size);
    }
    return pause();
}

int main(int count, char **arguments) {
    const char *what = count > 1 ? arguments[1] : "";
    long number = count > 2 ? atol(arguments[2]) : 0;
    if (strcmp(what, "files") == 0)
        return use_files();
    if (strcmp(what, "tcp") == 0)
        return use_tcp();
    if (strcmp(what, "threads") == 0)
        return end_threads(number);
    if (strcmp(what, "open") == 0)
        return open_numbered(number, count > 3 ? atol(arguments[3]) : 0);
    if (strcmp(what, "copy") == 0)
        return copy_bytes(number);
    if (strcmp(what, "fork") == 0)
        return fork_children(number);
    if (strcmp(what, "serve") == 0)
        return serve(number);
    if (strcmp(what, "fault") == 0)
        return *(volatile int *)number;
    while (strcmp(what, "grow") == 0)
        memset(sbrk(1 << 20), 1, 1 << 20);
    return 2;
}
