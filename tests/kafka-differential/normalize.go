package main

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A normalizer turns replies into trees, by reflection. Every field stays as it is, unless `rules` names it.
type normalizer struct {
	suffix string
	ports  []int
	topics map[[16]byte]string
	// Of each kind of id that a broker chooses, those seen so far.
	ids map[string][]string
	// The group that the current request names.
	group string
}

func newNormalizer(suffix string, ports []int) *normalizer {
	return &normalizer{suffix: suffix, ports: ports, topics: map[[16]byte]string{{}: "no id"}, ids: map[string][]string{}}
}

func (n *normalizer) text(text string) string { return strings.ReplaceAll(text, n.suffix, "") }

// Numbers the ids of a kind in the order of their first appearance.
func (n *normalizer) alias(kind string, id any) string {
	text := fmt.Sprint(id)
	if !slices.Contains(n.ids[kind], text) {
		n.ids[kind] = append(n.ids[kind], text)
	}
	return fmt.Sprintf("%s#%d", kind, slices.Index(n.ids[kind], text)+1)
}

func (n *normalizer) learnTopic(id [16]byte, name string) {
	if n.topics[id] == "" {
		n.topics[id] = n.alias("id of "+n.text(name), id)
	}
}

func (n *normalizer) reply(request kmsg.Request, reply kmsg.Response) *tree {
	if group := reflect.ValueOf(request).Elem().FieldByName("Group"); group.IsValid() {
		n.group = n.text(group.String())
	}
	return n.walk(kmsg.NameForKey(request.Key()), reflect.ValueOf(reply))
}

// The path has the API's name and the fields' names, and nothing for the elements of lists.
func (n *normalizer) walk(path string, value reflect.Value) *tree {
	if value.Kind() == reflect.Pointer {
		if value.IsNil() {
			return leaf("null")
		}
		return n.walk(path, value.Elem())
	}
	if rule := ruleFor(path); rule != nil {
		return leaf(rule(n, value))
	}
	switch it := value.Interface().(type) {
	case string:
		return leaf(strconv.Quote(n.text(it)))
	case []byte:
		if it == nil {
			return leaf("null")
		}
		return leaf(strconv.Quote(n.text(string(it))))
	}
	switch value.Kind() {
	case reflect.Struct:
		return n.fields(path, value)
	case reflect.Slice:
		return n.elements(path, value)
	}
	return leaf(fmt.Sprint(value))
}

func (n *normalizer) fields(path string, value reflect.Value) *tree {
	if id, name := value.FieldByName("TopicID"), reflect.Indirect(value.FieldByName("Topic")); id.IsValid() && name.IsValid() {
		n.learnTopic(id.Interface().([16]byte), name.String())
	}
	defaults := reflect.New(value.Type())
	if it, ok := defaults.Interface().(interface{ Default() }); ok {
		it.Default()
	}
	t := &tree{}
	for i := range value.NumField() {
		name, field := "."+value.Type().Field(i).Name, value.Field(i)
		if !ignored.MatchString(path + name) {
			isDefault := reflect.DeepEqual(field.Interface(), defaults.Elem().Field(i).Interface())
			t.children = append(t.children, child{name, n.walk(path+name, field), isDefault})
		}
	}
	return t
}

// Elements are matched by their identities, or else by their places.
func (n *normalizer) elements(path string, list reflect.Value) *tree {
	t := &tree{}
	seen := map[string]int{}
	for i := range list.Len() {
		element := n.walk(path, list.Index(i))
		if shared.MatchString(path) && n.belongsToAnother(list.Index(i)) {
			continue
		}
		var parts []string
		for _, c := range element.children {
			if c.name == ".TopicID" && len(parts) > 0 {
				continue // The name is enough.
			}
			if identities.MatchString(path+c.name) && (!c.isDefault || c.name == ".Partition" || c.name == ".ApiKey") {
				parts = append(parts, c.String())
			}
		}
		identity := strings.Join(parts, ",")
		if element.value != "" && !ordered.MatchString(path) {
			identity = element.value
		}
		if seen[identity]++; seen[identity] > 1 || identity == "" {
			identity += fmt.Sprint("#", seen[identity])
		}
		t.children = append(t.children, child{name: "[" + identity + "]", tree: element})
	}
	return t
}

func (n *normalizer) belongsToAnother(element reflect.Value) bool {
	for _, field := range []string{"Topic", "Group", "User", "Name"} {
		if name := reflect.Indirect(element.FieldByName(field)); name.IsValid() {
			// One scenario has the group "" for a moment.
			return !strings.Contains(name.String(), n.suffix) && anySuffix.MatchString(name.String()) ||
				field == "Group" && name.String() == ""
		}
	}
	return false
}
