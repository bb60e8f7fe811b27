// Makes a self-contained single-file app with the SDK's own bundler, as `dotnet publish` would with NuGet at hand.
// Usage: Bundle SINGLE_FILE_HOST FRAMEWORK_FOLDER APP_DLL OUTPUT_FOLDER
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

var (template, framework, app, output) = (args[0], args[1], args[2], args[3]);
string name = Path.GetFileNameWithoutExtension(app);
string host = Path.Combine(output, "host"), config = Path.Combine(output, "config.json");
Directory.CreateDirectory(output);
HostWriter.CreateAppHost(template, host, $"{name}.dll");
File.WriteAllText(config, $$"""
    {"runtimeOptions": {
        "includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": "{{Path.GetFileName(framework)}}"}],
        "configProperties": {"System.Globalization.Invariant": true} } }
    """);

var files = Directory.GetFiles(framework, "*.dll").Append(app).Select(path => new FileSpec(path, Path.GetFileName(path)));
new Bundler(name, output, BundleOptions.None, OSPlatform.Linux, Architecture.X64, Environment.Version)
    .GenerateBundle([new FileSpec(host, name), new FileSpec(config, $"{name}.runtimeconfig.json"), .. files]);
