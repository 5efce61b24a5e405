package preview

import (
	"slices"
	"strings"
	"text/template/parse"

	"cairn.dev/cairn/agent/render/chart/engine"
)

// templateInputs is the set of functions and values that can affect a line of a template. It is an over-approximation:
// it tracks complete paths from .Values, and only the last key of any other access.
type templateInputs struct {
	index *templateIndex
	// valuePaths are relative to .Values.
	valuePaths [][]string
	// names holds the functions, and the last key of each access that is not in valuePaths.
	names     map[string]bool
	isVisited map[*parse.PipeNode]bool
}

// findInputs returns the functions and values that the line at position uses: directly, in its enclosing conditions,
// through variables, or in the templates that it includes. Line 0 selects the entire template.
func (index *templateIndex) findInputs(position engine.Position) *templateInputs {
	inputs := &templateInputs{index: index, names: map[string]bool{}, isVisited: map[*parse.PipeNode]bool{}}
	for _, scope := range index.scopesByFile[position.Template] {
		for _, statement := range scope {
			if position.Line == 0 || statement.firstLine <= position.Line && position.Line <= statement.lastLine {
				inputs.visitStatement(statement, scope)
			}
		}
	}
	return inputs
}

// canReadValue reports whether the inputs may include all or part of the value at targetPath.
func (inputs *templateInputs) canReadValue(targetPath []string) bool {
	if slices.ContainsFunc(targetPath, func(key string) bool { return inputs.names[key] }) {
		return true
	}
	// A path may refer to another value if a template modifies .Values or calls tpl, so its last key is compared too.
	arePathsUnreliable := inputs.index.isValuesRebound || inputs.names["tpl"]
	for _, valuePath := range inputs.valuePaths {
		if arePathsUnreliable && slices.Contains(targetPath, valuePath[len(valuePath)-1]) {
			return true
		}
		for _, root := range inputs.index.valuesRoots {
			fullPath := slices.Concat(root, valuePath)
			prefixLength := min(len(fullPath), len(targetPath))
			if slices.Equal(fullPath[:prefixLength], targetPath[:prefixLength]) {
				return true
			}
		}
	}
	return false
}

// parseValuesPath returns the keys that follow .Values in node. ok is true for these forms: .Values.a.b, $.Values.a.b,
// (.Values.a).b and index .Values.a "b".
func parseValuesPath(node parse.Node) (valuePath []string, ok bool) {
	var keys []string
	switch node := node.(type) {
	case *parse.FieldNode:
		keys = node.Ident
	case *parse.VariableNode:
		keys = node.Ident
	case *parse.ChainNode:
		valuePath, ok = parseValuesPath(node.Node)
		return slices.Concat(valuePath, node.Field), ok
	case *parse.PipeNode:
		if node != nil && len(node.Cmds) == 1 {
			return parseValuesPath(node.Cmds[0])
		}
	case *parse.CommandNode:
		if len(node.Args) == 1 {
			return parseValuesPath(node.Args[0])
		}
		if !isCallTo(node, "index", "get") {
			return nil, false
		}
		valuePath, ok = parseValuesPath(node.Args[1])
		for _, argument := range node.Args[2:] {
			key, isLiteral := argument.(*parse.StringNode)
			if !isLiteral {
				return nil, false
			}
			valuePath = append(slices.Clip(valuePath), key.Text)
		}
		return valuePath, ok
	}
	i := slices.Index(keys, "Values")
	return keys[i+1:], i >= 0
}

func isCallTo(command *parse.CommandNode, functions ...string) bool {
	function, ok := command.Args[0].(*parse.IdentifierNode)
	return ok && slices.Contains(functions, function.Ident)
}

func (inputs *templateInputs) visitStatement(statement statement, scope []statement) {
	inputs.visitNode(statement.pipeline, scope)
	for _, condition := range statement.conditions {
		inputs.visitNode(condition, scope)
	}
}

// visitNode adds the inputs of node. scope holds the statements that can declare its variables.
func (inputs *templateInputs) visitNode(node parse.Node, scope []statement) {
	if valuePath, ok := parseValuesPath(node); ok && len(valuePath) > 0 {
		inputs.valuePaths = append(inputs.valuePaths, valuePath)
		return
	}
	switch node := node.(type) {
	case *parse.PipeNode:
		if node == nil || inputs.isVisited[node] {
			return
		}
		inputs.isVisited[node] = true
		for _, command := range node.Cmds {
			inputs.visitNode(command, scope)
		}
	case *parse.CommandNode:
		for i, argument := range node.Args {
			_, isString := argument.(*parse.StringNode)
			if isErrorMessage := isString && i == 1 && isCallTo(node, "required", "fail"); !isErrorMessage {
				inputs.visitNode(argument, scope)
			}
		}
	case *parse.IdentifierNode:
		inputs.names[node.Ident] = true
	case *parse.FieldNode:
		inputs.names[node.Ident[len(node.Ident)-1]] = true
	case *parse.ChainNode:
		inputs.names[node.Field[len(node.Field)-1]] = true
		inputs.visitNode(node.Node, scope)
	case *parse.StringNode: // A string may be a key for index or dig, a dotted path, or the name of a template.
		inputs.names[node.Text] = true
		inputs.names[node.Text[strings.LastIndex(node.Text, ".")+1:]] = true
		included := inputs.index.statementsByName[node.Text]
		for _, statement := range included {
			inputs.visitNode(statement.pipeline, included)
		}
	case *parse.VariableNode:
		inputs.names[node.Ident[len(node.Ident)-1]] = true
		inputs.visitAssignments(node.Ident[0], scope)
	}
}

// visitAssignments visits each statement in scope that declares or assigns variable.
func (inputs *templateInputs) visitAssignments(variable string, scope []statement) {
	isVariable := func(declared *parse.VariableNode) bool { return declared.Ident[0] == variable }
	for _, statement := range scope {
		if statement.pipeline != nil && slices.ContainsFunc(statement.pipeline.Decl, isVariable) {
			inputs.visitStatement(statement, scope)
		}
	}
}
