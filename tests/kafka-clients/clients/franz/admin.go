package main

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// Most of kadm's calls give one error for the request, and others in the reply.
func adminCall(e endpoint, name string, it arguments) (any, error) {
	client, err := e.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)

	switch name {
	case "topics":
		topics, err := admin.ListTopics(ctx)
		counts := map[string]int{}
		for name, topic := range topics {
			counts[name] = len(topic.Partitions)
		}
		return counts, errors.Join(err, topics.Error())
	case "brokers":
		brokers, err := admin.ListBrokers(ctx)
		addresses := []string{}
		for _, broker := range brokers {
			addresses = append(addresses, fmt.Sprintf("%s:%d", broker.Host, broker.Port))
		}
		return addresses, err
	case "createTopic":
		_, err := admin.CreateTopic(ctx, it.Count, -1, it.Configs, it.Topic)
		return nil, err
	case "growTopic":
		replies, err := admin.UpdatePartitions(ctx, int(it.Count), it.Topic)
		return nil, errors.Join(err, replies.Error())
	case "deleteTopic":
		_, err := admin.DeleteTopic(ctx, it.Topic)
		return nil, err
	case "configs":
		replies, err := admin.DescribeTopicConfigs(ctx, it.Topic)
		reply, missing := replies.On(it.Topic, nil)
		configs := map[string]*string{}
		for _, config := range reply.Configs {
			configs[config.Key] = config.Value
		}
		return configs, errors.Join(err, missing, reply.Err)
	case "setConfigs":
		var changes []kadm.AlterConfig
		for name, value := range it.Configs {
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value})
		}
		replies, err := admin.AlterTopicConfigs(ctx, changes, it.Topic)
		reply, missing := replies.On(it.Topic, nil)
		return nil, errors.Join(err, missing, reply.Err)
	case "deleteRecords":
		var offsets kadm.Offsets
		offsets.AddOffset(it.Topic, it.Partition, it.Offset, -1)
		replies, err := admin.DeleteRecords(ctx, offsets)
		return nil, errors.Join(err, replies.Error())
	case "groups":
		groups, err := admin.ListGroups(ctx)
		return append([]string{}, groups.Groups()...), err
	case "groupState":
		groups, err := admin.DescribeGroups(ctx, it.Group)
		return groups[it.Group].State, errors.Join(err, groups.Error())
	case "committed":
		offsets, err := admin.FetchOffsets(ctx, it.Group)
		places := [][2]int64{}
		for _, offset := range offsets.Sorted() {
			places = append(places, [2]int64{int64(offset.Partition), offset.At})
		}
		return places, errors.Join(err, offsets.Error())
	case "deleteGroup":
		_, err := admin.DeleteGroup(ctx, it.Group)
		return nil, err
	}
	return nil, fmt.Errorf("no call is named %s", name)
}
