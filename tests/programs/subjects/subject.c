// A program whose hot functions, waits and memory are known. Its first argument picks what it does.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Each stays a function of its own, under its own name.
#define OWN_FRAME __attribute__((noipa))
#define BURNER(name, weight)                                                                                           \
    OWN_FRAME static void name(void) {                                                                                 \
        uint64_t value = sink;                                                                                         \
        for (int step = 0; step < (weight)*10000; step++)                                                              \
            value = value * 6364136223846793005u + (value >> 7);                                                       \
        sink = value;                                                                                                  \
    }

volatile uint64_t sink = 1;

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void start(void *(*function)(void *), const char *name, void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
    pthread_setname_np(thread, name);
}

BURNER(heavy, 50)
BURNER(light, 20)
BURNER(third, 15)
BURNER(fourth, 10)
BURNER(fifth, 5)

OWN_FRAME static void work(void) {
    heavy();
    light();
    third();
    fourth();
    fifth();
}

OWN_FRAME static void *spin(void *unused) {
    for (;;)
        work();
    return unused;
}

static int by_value(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

// Keeps printing the median time of some batches, each of which is long enough for several samples.
static void timed(void (*step)(void), int steps) {
    for (;;) {
        double batches[11];
        for (int batch = 0; batch < 11; batch++) {
            double began = seconds(CLOCK_MONOTONIC);
            for (int round = 0; round < steps; round++)
                step();
            batches[batch] = seconds(CLOCK_MONOTONIC) - began;
        }
        qsort(batches, 11, sizeof(double), by_value);
        printf("%.9f\n", batches[5]);
        fflush(stdout);
    }
}

static int there[2], back[2];

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
        ;
    return unused;
}

static void ping(void) {
    char byte = 0;
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
        exit(1);
}

OWN_FRAME static void handler(int signal) {
    spin(&signal);
}

OWN_FRAME static void descend(int depth) {
    volatile char room[1024] = {0};
    if (depth > 0)
        descend(depth - 1);
    else
        spin(NULL);
    sink = room[0];
}

OWN_FRAME static void read_zeros(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    while (read(zeros, buffer, sizeof(buffer)) > 0)
        ;
}

// Each child is a new program that ends after a few milliseconds.
static void brief_children(char *self) {
    for (;;) {
        if (fork() == 0)
            _exit(execl(self, self, "once", NULL));
        wait(NULL);
    }
}

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

OWN_FRAME static void *lock_both(void *first) {
    pthread_mutex_lock(&locks[(long)first]);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&locks[1 - (long)first]);
    return NULL;
}

OWN_FRAME static void *read_forever(void *fd) {
    char byte;
    while (read((long)fd, &byte, 1) != 0)
        ;
    return NULL;
}

OWN_FRAME static void *lock_file(void *path) {
    flock(open(path, O_RDONLY), LOCK_EX);
    return NULL;
}

// A pause makes epoll_wait fail.
OWN_FRAME static void *poll_forever(void *fd) {
    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(epoll, EPOLL_CTL_ADD, (long)fd, &event);
    while (epoll_wait(epoll, &event, 1, -1) < 0)
        say("interrupted");
    return NULL;
}

OWN_FRAME static void *nap(void *unused) {
    for (;;)
        sleep(1000);
    return unused;
}

static long listen_on(struct sockaddr_in *address) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)address, sizeof(*address)) < 0 || listen(listener, 8) < 0)
        exit(1);
    return listener;
}

// A child holds the lock of `path` and the pipe's other end. Nobody accepts on port 7000.
static void wait_in_every_way(char *path) {
    int ends[2];
    char byte;
    if (pipe(ends) < 0)
        exit(1);
    if (fork() == 0) {
        pthread_setname_np(pthread_self(), "holder");
        flock(open(path, O_RDONLY), LOCK_EX);
        if (write(ends[1], "x", 1) == 1)
            nap(NULL);
    }
    close(ends[1]);
    if (read(ends[0], &byte, 1) != 1)
        exit(1);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7000)};
    long listener = listen_on(&address), client = socket(AF_INET, SOCK_STREAM, 0);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (connect(client, (void *)&address, sizeof(address)) < 0 || listener < 0)
        exit(1);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    start(lock_both, "left", (void *)0);
    start(lock_both, "right", (void *)1);
    start(read_forever, "piped", (void *)(long)ends[0]);
    start(read_forever, "client", (void *)client);
    start(poll_forever, "poller", (void *)client);
    start(lock_file, "locker", path);
    for (int count = 0; count < 5; count++)
        start(nap, "idle", NULL);
    wait(NULL);
}

OWN_FRAME static void *doze(void *unused) {
    for (;;)
        usleep(2000);
    return unused;
}

// The two of these hold one lock in turn, so that one of them always waits for it.
OWN_FRAME static void *contend(void *unused) {
    for (;;) {
        pthread_mutex_lock(&locks[0]);
        usleep(5000);
        pthread_mutex_unlock(&locks[0]);
    }
    return unused;
}

OWN_FRAME static void *sync_forever(void *path) {
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    while (pwrite(file, "x", 1, 0) == 1 && fsync(file) == 0)
        usleep(1000);
    return NULL;
}

char marker[32], *heap, *shared, *reserved, *withheld;

static char *map(size_t bytes, int flags) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// Holds `mebibytes` that do not compress, and says for each pause of over 50 ms how long it took.
OWN_FRAME static void hold_memory(size_t mebibytes, size_t reserved_bytes) {
    strcpy(marker, "written at run time");
    heap = malloc(mebibytes << 20);
    for (size_t word = 0; word < mebibytes << 17; word++)
        ((uint64_t *)heap)[word] = sink = sink * 6364136223846793005u + 1442695040888963407u;
    strcpy(heap + (mebibytes << 20) - 16, "end of the heap");
    shared = map(reserved_bytes / 16, MAP_SHARED);
    if (fork() == 0)
        _exit(!strcpy(shared + reserved_bytes / 32, "from a child"));
    wait(NULL);
    reserved = map(reserved_bytes, MAP_PRIVATE);
    strcpy(reserved + reserved_bytes / 2, "far out");
    withheld = map(4096, MAP_PRIVATE);
    madvise(withheld, 4096, MADV_DONTDUMP);
    for (int place = 0; place < 16; place++)
        withheld[place] = 'K' + place % 2;
    start(nap, "idle", NULL);
    say("holding");
    for (double last = seconds(CLOCK_MONOTONIC);; usleep(2000)) {
        double now = seconds(CLOCK_MONOTONIC);
        if (now - last > 0.05)
            printf("paused %.3f\n", now - last);
        fflush(stdout);
        last = now;
    }
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "once")) {
        for (int round = 0; round < 3; round++)
            work();
        return 0;
    }
    say("started");
    if (!strcmp(mode, "spin")) {
        spin(NULL);
    } else if (!strcmp(mode, "timed")) {
        timed(work, 40);
    } else if (!strcmp(mode, "switching") && pipe(there) == 0 && pipe(back) == 0) {
        start(echo, "echo", NULL);
        timed(ping, 2000);
    } else if (!strcmp(mode, "signal")) {
        signal(SIGUSR1, handler);
        raise(SIGUSR1);
    } else if (!strcmp(mode, "deep")) {
        descend(atoi(arguments[2]));
    } else if (!strcmp(mode, "zeros")) {
        read_zeros();
    } else if (!strcmp(mode, "brief")) {
        brief_children(arguments[0]);
    } else if (!strcmp(mode, "relay")) {
        for (int round = atoi(arguments[3]); round > 0; round--)
            work();
        execl(arguments[2], arguments[2], mode, arguments[0], arguments[3], NULL);
    } else if (!strcmp(mode, "waits")) {
        wait_in_every_way(arguments[2]);
    } else if (!strcmp(mode, "turns")) {
        start(contend, "first", NULL);
        start(contend, "second", NULL);
        start(sync_forever, "writer", arguments[2]);
        doze(NULL);
    } else if (!strcmp(mode, "memory")) {
        hold_memory(atoi(arguments[2]), count > 3 ? 1 << 20 : 16ul << 30);
    }
    return 2;
}
