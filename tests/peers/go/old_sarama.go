package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	old "github.com/Shopify/sarama"
)

// Sarama 1.30 at its default version, at which it commits with OffsetCommit v1.
func oldSaramaConfig() *old.Config {
	config := old.NewConfig()
	config.Consumer.Group.Heartbeat.Interval = 300 * time.Millisecond
	config.Consumer.Offsets.Initial = old.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 200 * time.Millisecond
	config.Producer.RequiredAcks = old.WaitForAll
	config.Producer.Partitioner = old.NewManualPartitioner
	config.Producer.Return.Successes = true
	return config
}

type oldSaramaHandler struct{}

func (oldSaramaHandler) Setup(old.ConsumerGroupSession) error   { return nil }
func (oldSaramaHandler) Cleanup(old.ConsumerGroupSession) error { return nil }

func (oldSaramaHandler) ConsumeClaim(session old.ConsumerGroupSession, claim old.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		report(message.Topic, int(message.Partition), message.Offset, message.Key, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

func withOldSarama(running context.Context, with settings) error {
	group, err := old.NewConsumerGroup(with.brokers, with.group, oldSaramaConfig())
	if err != nil {
		return err
	}
	return keepConsuming(running, group, func() error { return group.Consume(running, with.topics, oldSaramaHandler{}) })
}

func produceWithOldSarama(with settings) error {
	producer, err := old.NewSyncProducer(with.brokers, oldSaramaConfig())
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		for _, record := range strings.Fields(lines.Text())[1:] {
			fields := strings.Split(record, ":")
			partition, _ := strconv.Atoi(fields[1])
			_, offset, err := producer.SendMessage(&old.ProducerMessage{
				Topic: with.topics[0], Partition: int32(partition), Key: bytesOf(fields[2]), Value: bytesOf(fields[3]),
			})
			if err != nil {
				fmt.Println("failed", fields[0], err)
			} else {
				fmt.Println("acked", fields[0], offset)
			}
		}
	}
	return producer.Close()
}

func bytesOf(word string) old.Encoder {
	if word == "-" {
		return nil
	}
	data, err := hex.DecodeString(word[1:])
	if err != nil {
		log.Fatal(err)
	}
	return old.ByteEncoder(data)
}
