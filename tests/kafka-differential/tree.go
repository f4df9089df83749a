package main

import (
	"fmt"
	"slices"
	"strings"
)

// A tree is a normalised reply. A leaf has a value, and anything else has children.
type tree struct {
	value    string
	children []child
}

// The name of a field is ".Field", and that of a list's element is "[its identity]".
type child struct {
	name string
	*tree
	// Left out when printed.
	isDefault bool
}

func leaf(value string) *tree { return &tree{value: value} }

func (t *tree) child(name string) *tree {
	if i := slices.IndexFunc(t.children, func(c child) bool { return c.name == name }); i >= 0 {
		return t.children[i].tree
	}
	return nil
}

func (t *tree) String() string {
	if t == nil {
		return "absent"
	}
	if t.value != "" {
		return t.value
	}
	var parts []string
	for _, c := range t.children {
		switch {
		case strings.HasPrefix(c.name, "["):
			parts = append(parts, c.String())
		case !c.isDefault:
			parts = append(parts, c.name[1:]+":"+c.String())
		}
	}
	return "{" + strings.Join(parts, " ") + "}"
}

type difference struct {
	// Such as `Fetch.Topics["a"].Partitions[0].ErrorCode`.
	path           string
	kafka, corelog string
}

func (d difference) String() string {
	return fmt.Sprintf("%s: Kafka %.300s, Corelog %.300s", d.path, d.kafka, d.corelog)
}

func compare(path string, kafka, corelog *tree) []difference {
	if kafka == nil || corelog == nil || kafka.value != corelog.value {
		return []difference{{path, kafka.String(), corelog.String()}}
	}
	// What stands beside different error codes differs as a matter of course.
	if code := kafka.child(".ErrorCode"); code != nil {
		if found := compare(path+".ErrorCode", code, corelog.child(".ErrorCode")); found != nil {
			return found
		}
	}
	var found []difference
	for _, c := range kafka.children {
		found = append(found, compare(path+c.name, c.tree, corelog.child(c.name))...)
	}
	for _, c := range corelog.children {
		if kafka.child(c.name) == nil {
			found = append(found, compare(path+c.name, nil, c.tree)...)
		}
	}
	return found
}
