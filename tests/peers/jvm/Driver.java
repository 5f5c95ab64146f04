import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import java.util.TreeSet;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** The arguments and lines that all drivers share; see ../README.md. */
final class Driver {
    record Outgoing(String id, int partition, byte[] key, byte[] value) {}

    private static final String END = "end";

    final List<String> topics;
    final Properties properties = new Properties();
    private final BlockingQueue<String> input = new LinkedBlockingQueue<>();
    private long remaining;
    private String assignment = "";

    Driver(String[] args) {
        topics = List.of(args[0].split(","));
        remaining = Long.parseLong(args[1]);
        for (String property : List.of(args).subList(2, args.length)) {
            String[] parts = property.split("=", 2);
            properties.put(parts[0], parts[1]);
        }
        // The libraries' threads would keep a failed driver alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        Thread reader = new Thread(() -> {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(input::add);
            input.add(END);
        });
        reader.setDaemon(true);
        reader.start();
    }

    /** The records of the next send line, or null at the end of input. */
    List<Outgoing> nextBatch() throws InterruptedException {
        String line = input.take();
        if (line.equals(END)) {
            return null;
        }
        List<Outgoing> batch = new ArrayList<>();
        for (String word : line.substring("send ".length()).split(" ")) {
            String[] parts = word.split(":");
            batch.add(new Outgoing(parts[0], Integer.parseInt(parts[1]), bytes(parts[2]), bytes(parts[3])));
        }
        return batch;
    }

    /** Calls step until the input ends, and commit when told to. */
    void consume(Runnable step, Runnable commit) {
        say("ready");
        for (String line = null; !END.equals(line); line = input.poll()) {
            if ("commit".equals(line)) {
                commit.run();
                say("committed");
            }
            step.run();
        }
    }

    boolean wantsMore() {
        return remaining > 0;
    }

    void record(String topic, int partition, long offset, byte[] key, byte[] value) {
        remaining--;
        say("record " + topic + " " + partition + " " + offset + " " + text(key) + " " + text(value));
    }

    void assigned(Collection<String> partitions) {
        String now = String.join(" ", new TreeSet<>(partitions));
        if (!now.equals(assignment)) {
            assignment = now;
            say("assigned " + now);
        }
    }

    static void sent(Outgoing record, long offset, Exception error) {
        say(error == null ? "acked " + record.id + " " + offset : "failed " + record.id + " " + error);
    }

    static void say(String line) {
        System.out.println(line.replace('\n', ' '));
    }

    static void idle() {
        java.util.concurrent.locks.LockSupport.parkNanos(20_000_000);
    }

    private static byte[] bytes(String text) {
        return text.equals("-") ? null : HexFormat.of().parseHex(text.substring(1));
    }

    private static String text(byte[] bytes) {
        return bytes == null ? "-" : "x" + HexFormat.of().formatHex(bytes);
    }
}
