import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import kafka.api.FetchRequestBuilder;
import kafka.api.PartitionOffsetRequestInfo;
import kafka.common.ErrorMapping;
import kafka.common.OffsetAndMetadata;
import kafka.common.TopicAndPartition;
import kafka.javaapi.OffsetCommitRequest;
import kafka.javaapi.OffsetFetchRequest;
import kafka.javaapi.OffsetRequest;
import kafka.javaapi.TopicMetadataRequest;
import kafka.javaapi.consumer.SimpleConsumer;
import kafka.message.MessageAndOffset;

/** Reads every partition from its leader, and keeps its offsets in ZooKeeper through v0 requests. */
@SuppressWarnings("deprecation")
final class ScalaSimpleConsumer {
    private static final String CLIENT = "simple";
    private static final short V0 = 0;

    private final Driver driver;
    private final String group;
    private final SimpleConsumer seed;
    private final Map<TopicAndPartition, SimpleConsumer> leaders = new HashMap<>();
    private final Map<TopicAndPartition, Long> next = new HashMap<>();

    public static void main(String[] args) {
        var consumer = new ScalaSimpleConsumer(new Driver(args));
        consumer.driver.consume(consumer::step, consumer::commit);
    }

    private ScalaSimpleConsumer(Driver driver) {
        this.driver = driver;
        group = driver.properties.getProperty("group.id");
        String[] address = driver.properties.getProperty("bootstrap.servers").split("[:,]");
        seed = connect(address[0], Integer.parseInt(address[1]));
        for (var topic : seed.send(new TopicMetadataRequest(driver.topics)).topicsMetadata()) {
            ErrorMapping.maybeThrowException(topic.errorCode());
            for (var partition : topic.partitionsMetadata()) {
                var key = new TopicAndPartition(topic.topic(), partition.partitionId());
                leaders.put(key, connect(partition.leader().host(), partition.leader().port()));
                next.put(key, start(key));
            }
        }
        driver.assigned(next.keySet().stream().map(p -> p.topic() + ":" + p.partition()).toList());
    }

    private static SimpleConsumer connect(String host, int port) {
        return new SimpleConsumer(host, port, 60_000, 65_536, CLIENT);
    }

    private long start(TopicAndPartition key) {
        long stored = seed.fetchOffsets(new OffsetFetchRequest(group, List.of(key), V0, 0, CLIENT)).offsets().get(key).offset();
        if (stored >= 0) {
            return stored;
        }
        var earliest = new PartitionOffsetRequestInfo(kafka.api.OffsetRequest.EarliestTime(), 1);
        var answer = leaders.get(key).getOffsetsBefore(new OffsetRequest(Map.of(key, earliest), V0, CLIENT));
        return answer.offsets(key.topic(), key.partition())[0];
    }

    private void step() {
        int size = Integer.parseInt(driver.properties.getProperty("fetch.message.max.bytes", "1048576"));
        leaders.forEach((key, leader) -> {
            var request = new FetchRequestBuilder().clientId(CLIENT).addFetch(key.topic(), key.partition(), next.get(key), size);
            var answer = leader.fetch(request.build());
            ErrorMapping.maybeThrowException(answer.errorCode(key.topic(), key.partition()));
            for (MessageAndOffset entry : answer.messageSet(key.topic(), key.partition())) {
                // A compressed set comes whole, with the records before the one asked for.
                if (entry.offset() >= next.get(key) && driver.wantsMore()) {
                    var message = entry.message();
                    message.ensureValid();
                    driver.record(key.topic(), key.partition(), entry.offset(), bytes(message.key()), bytes(message.payload()));
                    next.put(key, entry.nextOffset());
                }
            }
        });
        if (Boolean.parseBoolean(driver.properties.getProperty("auto.commit.enable"))) {
            commit();
        }
        Driver.idle();
    }

    private void commit() {
        Map<TopicAndPartition, OffsetAndMetadata> offsets = new HashMap<>();
        next.forEach((key, offset) -> offsets.put(key, offsetAndMetadata(offset)));
        var answer = seed.commitOffsets(new OffsetCommitRequest(group, offsets, 0, CLIENT, V0));
        answer.errors().values().forEach(code -> ErrorMapping.maybeThrowException((Short) code));
    }

    /** The two releases share no way to make one. */
    private static OffsetAndMetadata offsetAndMetadata(long offset) {
        try {
            var apply = OffsetAndMetadata.class.getMethod("apply", long.class, String.class, long.class);
            return (OffsetAndMetadata) apply.invoke(null, offset, "", -1L);
        } catch (NoSuchMethodException before09) {
            try {
                return OffsetAndMetadata.class.getConstructor(long.class, String.class, long.class).newInstance(offset, "", -1L);
            } catch (ReflectiveOperationException error) {
                throw new IllegalStateException(error);
            }
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    private static byte[] bytes(ByteBuffer buffer) {
        if (buffer == null) {
            return null;
        }
        byte[] bytes = new byte[buffer.remaining()];
        buffer.get(bytes);
        return bytes;
    }
}
