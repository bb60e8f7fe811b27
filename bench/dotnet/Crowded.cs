// A service with many compiled methods, or many live objects. Usage: Crowded METHODS [OBJECTS]
// One thread compiles a method every 10 ms, and another only computes. When a file named "report" appears, it
// prints the longest time that each was held up since the last report, and its peak memory, and deletes the file.
using System.Diagnostics;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

const int MethodsPerType = 100;
Type[] parameters = [typeof(string), typeof(List<int>), typeof(DateTime)];
var module = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Made"), AssemblyBuilderAccess.Run).DefineDynamicModule("Made");
for (int type = 0; type < int.Parse(args[0]) / MethodsPerType; type++)
{
    if (type % 50 == 0) module = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName($"Made{type}"), AssemblyBuilderAccess.Run).DefineDynamicModule("Made");
    TypeBuilder builder = module.DefineType($"Company.Product.Area.Service{type}", TypeAttributes.Public);
    for (int method = 0; method < MethodsPerType; method++)
        Return(builder.DefineMethod($"HandleRequest{method}", MethodAttributes.Public | MethodAttributes.Static, typeof(int), parameters).GetILGenerator());
    foreach (MethodInfo method in builder.CreateType().GetMethods(BindingFlags.Public | BindingFlags.Static))
        RuntimeHelpers.PrepareMethod(method.MethodHandle);
}
if (System.Runtime.JitInfo.GetCompiledMethodCount() < int.Parse(args[0])) return 1;

var orders = new Order[args.Length > 1 ? int.Parse(args[1]) / 2 : 0];
for (int i = 0; i < orders.Length; i++) orders[i] = new Order(i, new Line(i));
Order.All = orders;

double[] longest = new double[2];
Watch(0, () =>
{
    var method = new DynamicMethod("Fresh", typeof(int), []);
    Return(method.GetILGenerator());
    method.CreateDelegate<Func<int>>()();
});
Watch(1, () => GC.KeepAlive(new byte[100]));
GC.Collect();
Console.WriteLine("ready");
for (int report = 0; ; report++)
{
    while (!File.Exists("report")) Thread.Sleep(20);
    File.Delete("report");
    string[] status = File.ReadAllLines("/proc/self/status");
    string peakKib = status.First(line => line.StartsWith("VmHWM")).Split(' ', StringSplitOptions.RemoveEmptyEntries)[1];
    File.WriteAllText("/proc/self/clear_refs", "5");
    Console.WriteLine($"report {report}: {longest[0]:F1} {longest[1]:F1} {peakKib}");
    Array.Clear(longest);
}

static void Return(ILGenerator il)
{
    il.Emit(OpCodes.Ldc_I4_1);
    il.Emit(OpCodes.Ret);
}

void Watch(int slot, Action work) => new Thread(() =>
{
    while (true)
    {
        long start = Stopwatch.GetTimestamp();
        Thread.Sleep(10);
        work();
        longest[slot] = Math.Max(longest[slot], Stopwatch.GetElapsedTime(start).TotalMilliseconds - 10);
    }
}) { IsBackground = true }.Start();

record Line(long Price);

record Order(long Id, Line Line)
{
    public static Order[] All;
}
