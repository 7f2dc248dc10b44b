/** Spends three quarters of its time in Subject.heavy, while two of its threads are deadlocked. */
public class Subject {
    static volatile long sink = 1;

    static void heavy() {
        long value = sink;
        for (long step = 0; step < 300000; step++) value = value * 31 + (value >> 7);
        sink = value;
    }

    static void light() {
        long value = sink;
        for (long step = 0; step < 100000; step++) value = value * 31 + (value >> 7);
        sink = value;
    }

    static void work() {
        heavy();
        light();
    }

    static void lockBoth(Object first, Object second, java.util.concurrent.Phaser bothHoldOne) {
        synchronized (first) {
            bothHoldOne.arriveAndAwaitAdvance();
            synchronized (second) {
                sink = 0;
            }
        }
    }

    public static void main(String[] arguments) {
        Object one = new Object();
        Object other = new Object();
        var bothHoldOne = new java.util.concurrent.Phaser(2);
        new Thread(() -> lockBoth(one, other, bothHoldOne), "left").start();
        new Thread(() -> lockBoth(other, one, bothHoldOne), "right").start();
        for (int round = 0; ; round++) {
            // By then it has been compiled.
            if (round == 300) System.out.println("started");
            work();
        }
    }
}
