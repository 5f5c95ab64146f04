package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
)

func withKafkaGo(running context.Context, with settings) error {
	strategies := map[string]kafka.GroupBalancer{
		"range":         kafka.RangeGroupBalancer{},
		"roundrobin":    kafka.RoundRobinGroupBalancer{},
		"rack-affinity": kafka.RackAffinityGroupBalancer{Rack: "a"},
	}
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:           with.brokers,
		GroupID:           with.group,
		GroupTopics:       with.topics,
		GroupBalancers:    []kafka.GroupBalancer{strategies[with.strategy]},
		HeartbeatInterval: 300 * time.Millisecond,
		CommitInterval:    200 * time.Millisecond,
		MaxWait:           500 * time.Millisecond,
		ErrorLogger:       log.Default(),
	})
	for running.Err() == nil {
		message, err := reader.FetchMessage(running)
		if err == nil {
			report(message.Topic, message.Partition, message.Offset, message.Key, message.Value)
			err = reader.CommitMessages(running, message)
		}
		if err != nil {
			log.Print(err)
		}
	}
	return reader.Close()
}
