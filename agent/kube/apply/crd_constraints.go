package apply

import (
	"math"
	"reflect"
	"slices"

	"cairn.dev/cairn/agent/kube"
)

// hasTighterConstraint reports whether the desired schema may reject a value that the live one accepts. It
// compares one node, without its children. Constraints that have no order, such as two patterns, count as
// tighter if they differ.
func hasTighterConstraint(desired, live map[string]any) bool {
	for keyword, value := range desired {
		if isTighterKeyword(keyword, value, live) {
			return true
		}
	}
	return slices.ContainsFunc([]string{"nullable", "x-kubernetes-int-or-string"}, func(keyword string) bool {
		return live[keyword] == true && desired[keyword] != true
	})
}

func isTighterKeyword(keyword string, desiredValue any, live map[string]any) bool {
	liveValue := live[keyword]
	if desiredValue == nil || desiredValue == "" || reflect.DeepEqual(desiredValue, liveValue) {
		return false
	}
	desiredItems, _ := desiredValue.([]any)
	liveItems, _ := liveValue.([]any)
	switch keyword {
	case "maximum", "maxLength", "maxItems", "maxProperties":
		return readNumber(desiredValue, math.Inf(1)) < readNumber(liveValue, math.Inf(1))
	case "minimum":
		return readNumber(desiredValue, math.Inf(-1)) > readNumber(liveValue, math.Inf(-1))
	case "minLength", "minItems", "minProperties":
		return readNumber(desiredValue, 0) > readNumber(liveValue, 0)
	case "exclusiveMaximum", "exclusiveMinimum", "uniqueItems", "x-kubernetes-embedded-resource":
		return desiredValue == true
	case "enum":
		return len(desiredItems) > 0 && (len(liveItems) == 0 || !isSubset(liveItems, desiredItems))
	case "required":
		return !isSubset(desiredItems, liveItems)
	case "x-kubernetes-validations":
		return !isSubset(listCELExpressions(desiredItems), listCELExpressions(liveItems))
	case "x-kubernetes-list-type":
		return desiredValue != "atomic" // the other types reject duplicates
	case "pattern", "format", "multipleOf", "allOf", "anyOf", "oneOf", "not", "x-kubernetes-list-map-keys":
		return true
	}
	return false
}

func readNumber(value any, defaultValue float64) float64 {
	switch value := value.(type) {
	case int64:
		return float64(value)
	case float64:
		return value
	}
	return defaultValue
}

func isSubset(part, whole []any) bool {
	return !slices.ContainsFunc(part, func(value any) bool {
		return !slices.ContainsFunc(whole, func(other any) bool { return reflect.DeepEqual(value, other) })
	})
}

// listCELExpressions returns the CEL expressions of x-kubernetes-validations, without their messages.
func listCELExpressions(validations []any) (rules []any) {
	for _, item := range validations {
		validation, _ := item.(map[string]any)
		rules = append(rules, kube.NestedString(validation, "rule"))
	}
	return rules
}
