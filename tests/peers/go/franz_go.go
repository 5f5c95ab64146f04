package main

import (
	"context"
	"log"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func withFranzGo(running context.Context, with settings) error {
	strategies := map[string]kgo.GroupBalancer{
		"range":              kgo.RangeBalancer(),
		"roundrobin":         kgo.RoundRobinBalancer(),
		"sticky":             kgo.StickyBalancer(),
		"cooperative-sticky": kgo.CooperativeStickyBalancer(),
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(with.brokers...),
		kgo.ConsumerGroup(with.group),
		kgo.ConsumeTopics(with.topics...),
		kgo.Balancers(strategies[with.strategy]),
		kgo.HeartbeatInterval(300*time.Millisecond),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(200*time.Millisecond),
		kgo.BlockRebalanceOnPoll(),
	)
	if err != nil {
		return err
	}
	for running.Err() == nil {
		fetches := client.PollFetches(running)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(func(record *kgo.Record) {
			report(record.Topic, int(record.Partition), record.Offset, record.Key, record.Value)
			client.MarkCommitRecords(record)
		})
		client.AllowRebalance()
	}
	client.Close()
	return nil
}

func transactWithFranzGo(id string, with settings) error {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(with.brokers...),
		kgo.TransactionalID(id),
		kgo.DefaultProduceTopic(with.topics[0]),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for number := 0; number < 3; number++ {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		if err := client.ProduceSync(context.Background(), kgo.StringRecord(strconv.Itoa(number))).FirstErr(); err != nil {
			return err
		}
		if err := client.EndTransaction(context.Background(), number != 1); err != nil {
			return err
		}
	}
	return nil
}
